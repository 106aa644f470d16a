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

// A second click would repeat the action, and its reply would replace one that shows a secret only once.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.dataset.sent) event.preventDefault();
  form.dataset.sent = "true";
  // Long enough for a reply. If the visitor stopped the page from loading, they can then send it again.
  setTimeout(() => delete form.dataset.sent, 10_000);
});

addEventListener("pageshow", () => document.querySelectorAll("[data-sent]").forEach((form) => delete form.dataset.sent));

// A refresh must not take the keyboard's place on the page, or a selection, away.
document.addEventListener("htmx:beforeRequest", (event) => {
  const { elt, target } = event.detail;
  const busy = target.contains(document.querySelector(":focus-visible")) || !getSelection().isCollapsed;
  if (elt.matches("[hx-trigger^=every]") && (busy || document.hidden)) event.preventDefault();
});
