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

// A section of the side bar stays folded from page to page, unless it holds this page.
for (const section of document.querySelectorAll("details[data-remember]")) {
  const name = section.dataset.remember;
  section.open = !localStorage.getItem(name) || section.querySelector("[aria-current=page]") !== null;
  section.querySelector("summary").addEventListener("click", () => {
    if (section.open) localStorage.setItem(name, "folded");
    else localStorage.removeItem(name);
  });
}

// Not scrollIntoView, which would also move the place from which the Tab key starts.
const here = document.querySelector(".sidebar [aria-current=page]");
if (here && here.offsetTop > innerHeight * 0.8) here.closest(".sidebar").scrollTop = here.offsetTop - innerHeight / 2;

// On a phone the tabs scroll, and this page's may be out of sight.
const tab = document.querySelector(".tabs [aria-current=page]");
if (tab) tab.parentElement.scrollLeft = tab.offsetLeft + tab.offsetWidth / 2 - innerWidth / 2;
