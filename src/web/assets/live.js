// Keeps the page current: it asks for the same page again, and changes only what differs.

const PERIOD_MILLISECONDS = 1500;
const PATIENCE_MILLISECONDS = 90_000;

let timer = 0;
let latest = 0;

/** Updates now, and from then on while the page is in view. */
export async function update() {
  clearTimeout(timer);
  const [number, began] = [++latest, performance.now()];
  const address = new URL(location.href);
  address.searchParams.set("live", "");
  let page;
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    // A crew that was started anew answers, but not to this page's cookie.
    if (response.status !== 401) page = parse(await response.text());
  } catch {
    // The banner says so, and the next try follows.
  }
  if (number !== latest) return;
  document.getElementById("offline")?.toggleAttribute("hidden", page !== undefined);
  document.body.classList.toggle("offline", page === undefined);
  if (page) show(page);
  // A slow machine is asked less often.
  schedule(Math.max(PERIOD_MILLISECONDS, 2 * Math.min(performance.now() - began, 5000)));
}

/** @param {number} milliseconds */
export function schedule(milliseconds = PERIOD_MILLISECONDS) {
  timer = setTimeout(() => document.hidden || update(), milliseconds);
}

/** @param {string} markup From crew itself, which has escaped all that others wrote. */
export function parse(markup) {
  return new DOMParser().parseFromString(markup, "text/html");
}

/** @param {Document} page */
function show(page) {
  const focused = document.activeElement;
  const [fails, hasFailed] = [page, document].map((it) => it.getElementById("failure") !== null);
  // An update has no diff, so only a reload gives a whole page again.
  if (hasFailed && !fails) return location.reload();
  if (fails && !hasFailed) document.getElementById("content")?.replaceChildren(...(page.getElementById("content")?.childNodes ?? []));
  document.title = page.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
  }
  if (focused?.id && !focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("updated"));
}

/**
 * Makes `old` like `fresh`, and keeps its elements where it can, so that focus, a selection and a
 * half-made click survive. An element never comes to stand for another id.
 * @param {Element} old @param {Element} fresh
 */
function morph(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // The person, not the server, has opened it.
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const known = new Map([...old.children].map((it) => [it.id, it]));
  let place = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const kept = idOf(wanted) ? known.get(idOf(wanted)) : place;
    const node = kept && kept.nodeName === wanted.nodeName && idOf(kept) === idOf(wanted) ? kept : wanted;
    if (node === place) place = place.nextSibling;
    else old.insertBefore(node, place);
    if (node === wanted) continue;
    if (node instanceof Element && wanted instanceof Element) morph(node, wanted);
    else if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
  }
  while (place) {
    const surplus = place;
    place = place.nextSibling;
    surplus.remove();
  }
}

/** @param {Node} node */
function idOf(node) {
  return node instanceof Element ? node.id : "";
}
