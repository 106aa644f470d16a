// Draws the figures of templates/usage/chart.html in the page's colours, and keeps a dashboard up to date.

const REFRESH_MS = 2000;
const CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false, responsive: true };

const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function template() {
  const title = { standoff: 10, font: { size: 12 } };
  // Fixed ranges leave dragging to the browser, so a phone scrolls past a chart.
  const axis = { fixedrange: true, automargin: true, zeroline: false, gridcolor: token("line"), title };
  return {
    layout: {
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: token("muted") },
      paper_bgcolor: token("surface"),
      plot_bgcolor: token("surface"),
      margin: { t: 10, r: 12, b: 45, l: 55 },
      dragmode: false,
      // The page has its own, because on a phone Plotly's takes half the chart.
      showlegend: false,
      hoverlabel: { bgcolor: token("surface"), bordercolor: token("control-line"), font: { color: token("text") } },
      xaxis: { ...axis, showline: true, linecolor: token("line"), tickangle: 0, spikethickness: 1, spikecolor: token("control-line") },
      yaxis: { ...axis, ticklabelstandoff: 6 },
    },
  };
}

function draw(chart) {
  const { data, layout } = JSON.parse(chart.querySelector("script").textContent);
  for (const trace of data) {
    const color = token(`chart-${trace.meta}`);
    trace.marker = { ...trace.marker, color, line: { width: 0 } };
    trace.line = { ...trace.line, color };
  }
  for (const shape of layout.shapes ?? []) shape.line.color = token(`chart-${shape.name}`);
  Plotly.react(chart.querySelector(".plot"), data, { ...layout, template: template() }, CONFIG);
}

const drawAll = () => document.querySelectorAll(".chart").forEach(draw);

// Part by part, so that open tables, scroll positions, focus and unchanged charts stay as they are.
function update(region, fresh) {
  const partsOf = (root) => [...root.querySelectorAll("[data-part]")];
  const [shown, wanted] = [partsOf(region), partsOf(fresh)];
  region.dataset.refresh = fresh.dataset.refresh;
  if (shown.map((part) => part.dataset.part).join() !== wanted.map((part) => part.dataset.part).join()) {
    region.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
    region.replaceChildren(...fresh.childNodes);
    return drawAll();
  }
  shown.forEach((part, index) => {
    if (part.isEqualNode(wanted[index])) return;
    part.replaceChildren(...wanted[index].childNodes);
    if (part.querySelector("script")) draw(part.closest(".chart"));
  });
}

async function refresh(region) {
  // A portal that is restarting is asked again next time.
  const reply = await fetch(region.dataset.refresh, { redirect: "manual" }).catch(() => null);
  // Signed out, or no longer a member. The page itself will say which.
  if (reply?.type === "opaqueredirect" || reply?.status === 404) return location.reload();
  if (reply?.status !== 200) return;
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  update(region, page.querySelector("[data-refresh]"));
}

async function keepFresh(region) {
  try {
    if (!document.hidden) await refresh(region);
  } finally {
    setTimeout(keepFresh, REFRESH_MS, region);
  }
}

// Only the browser knows the viewer's time zone. The page is loaded again the first time that it says.
function tellZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `tenancy_zone=${encodeURIComponent(zone)}`;
  const told = () => document.cookie.split("; ").includes(cookie);
  if (told()) return;
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  const shown = document.querySelector("[data-zone]")?.dataset.zone;
  if (told() && shown && shown !== zone) location.reload();
}

tellZone();
drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
document.querySelectorAll("[data-refresh]").forEach(keepFresh);
