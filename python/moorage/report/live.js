// Fetches the page again and swaps its parts, which keeps the scroll position and what is being typed.
const PAUSE_MS = 5000;
const stale = document.getElementById("stale");
const scrollers = () => [...document.querySelectorAll(".scrolls, .racks")];
const titleOf = (part) => part.closest("section").querySelector("h2").textContent;

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(await response.text());
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const scrolled = new Map(scrollers().map((each) => [titleOf(each), [each.scrollLeft, each.scrollTop]]));
  document.querySelectorAll("body > .note").forEach((note) => note.remove());
  for (const part of ["header", ".tiles", "main"]) document.querySelector(part).replaceWith(fresh.querySelector(part));
  document.querySelector("header").after(...fresh.querySelectorAll("body > .note"));
  scrollers().forEach((each) => each.scrollTo(...(scrolled.get(titleOf(each)) ?? [0, 0])));
  document.title = fresh.title;
}

async function keepFresh() {
  // A hidden tab costs the scheduler nothing, and a swap would undo a selection that is about to be copied.
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      await refresh();
      stale.hidden = true;
    } catch (error) {
      stale.textContent = `This page is out of date: ${error.message}`;
      stale.hidden = false;
    }
  }
  setTimeout(keepFresh, PAUSE_MS);
}

setTimeout(keepFresh, PAUSE_MS);
