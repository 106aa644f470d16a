// Listeners are on the document, so they outlive the content that htmx swaps.

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-toggle]")) {
    target.ariaExpanded = target.ariaExpanded !== "true";
  }
  if (target.matches("[data-copy]")) {
    const source = document.getElementById(target.dataset.copy);
    getSelection().selectAllChildren(source);
    // Browsers give no clipboard to a plain-HTTP page on another host. The text stays selected.
    await navigator.clipboard?.writeText(source.textContent);
    target.textContent = navigator.clipboard ? "Copied" : "Selected";
  }
});

// A refresh must not take the keyboard's place on the page, or a selection, away.
document.addEventListener("htmx:beforeRequest", (event) => {
  const { elt, target } = event.detail;
  const busy = target.contains(document.querySelector(":focus-visible")) || !getSelection().isCollapsed;
  if (elt.matches("[hx-trigger^=every]") && (busy || document.hidden)) event.preventDefault();
});
