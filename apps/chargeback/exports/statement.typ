// The layout of a statement. pdf.py gives all that it says, as strings, which Typst never reads as markup.
#let statement = json(bytes(sys.inputs.statement))
#let muted = rgb("#586173")
#let small(body) = text(size: 7.5pt, fill: muted, body)
#let strong(body) = text(size: 10pt, weight: "bold", body)

// What a person typed. Each of its lines has a direction and a language of its own.
#let typed(lines, longest: 30) = for line in lines {
  // A word too long for its column may break anywhere. Beside letters from the right, its parts would be turned round.
  let may_break = not line.text.contains(regex("\\p{Hebrew}|\\p{Arabic}"))
  show regex("[A-Za-z0-9_.]{" + str(longest + 1) + ",}"): word => {
    if may_break { word.text.clusters().map(box).join() } else { word }
  }
  block(text(dir: if line.from_right { rtl } else { ltr }, lang: line.lang, region: line.region, align(left, line.text)))
}

#set document(title: statement.title, author: statement.issuer, date: none)
#set text(font: statement.fonts, size: 8.5pt, top-edge: 0.85em, bottom-edge: -0.25em)
#set par(leading: 0.25em, spacing: 0.25em)
#set page(
  paper: "a4",
  margin: 18mm,
  footer: context align(right, small[#statement.title, page #counter(page).display()]),
)

#text(size: 18pt, weight: "bold", statement.title)
#v(5mm)
#grid(
  columns: (1fr, 1fr, 1fr),
  column-gutter: 12pt,
  ..statement.parties.map(((title, lines)) => small(title) + typed(lines)),
)
#v(8mm)

#let row(line) = (
  [#line.item #small(typed(line.notes))],
  typed(line.cost_centre, longest: 11),
  line.days,
  [#line.quantity \ #small(line.unit)],
  line.rate,
  line.amount,
).map(table.cell.with(breakable: false))

#table(
  columns: (1fr, 24mm, auto, auto, auto, auto),
  align: (x, _) => if x < 3 { left } else { right },
  inset: (x, _) => (left: if x == 0 { 0pt } else { 6pt }, right: if x == 5 { 0pt } else { 6pt }, y: 4pt),
  stroke: (_, y) => if y > 0 { (top: 0.5pt + rgb("#dfe3ea")) },
  table.header(..("Item", "Cost centre", "Days", "Quantity", "Rate", "Amount").map(small)),
  ..statement.charges.map(row).flatten(),
  ..if statement.adjustments != () { (table.cell(colspan: 6, strong[Adjustments]),) },
  ..statement.adjustments.map(row).flatten(),
  table.hline(stroke: 1pt + muted),
  table.cell(colspan: 3, strong[Total]),
  table.cell(colspan: 3, strong(statement.total)),
)
#v(6mm)
#small(statement.footnote)
