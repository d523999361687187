// The diff: loads its parts as they near the screen, and takes comments on its lines.

import { commentsOn, element, isSamePlace, saveComment } from "./drafts.js";
import { parse } from "./live.js";

const RETRY_MILLISECONDS = 3000;

const diff = document.getElementById("diff");
const task = document.getElementById("task")?.dataset.task ?? "";
const nearScreen = new IntersectionObserver(
  (entries) => entries.filter((it) => it.isIntersecting).forEach((it) => load(/** @type {HTMLElement} */ (it.target))),
  { rootMargin: "1500px" },
);

if (diff) {
  document.getElementById("file-list")?.toggleAttribute("open", matchMedia("(width > 60rem)").matches);
  for (const part of /** @type {NodeListOf<HTMLElement>} */ (diff.querySelectorAll(".part"))) {
    part.style.setProperty("--lines", part.dataset.lines ?? String(part.children.length));
    if (part.matches(".unloaded")) nearScreen.observe(part);
    else showDrafts(part);
  }
  diff.addEventListener("click", ({ target }) => {
    const line = target instanceof Element ? target.closest(".line") : null;
    // A drag selects code.
    if (line instanceof HTMLElement && getSelection()?.isCollapsed !== false) commentOn(line);
  });
  // A draft was sent, or deleted in the dialog.
  document.addEventListener("drafts", () => {
    const comments = commentsOn(task);
    for (const draft of diff.querySelectorAll(".draft:not(:focus-within)")) {
      const place = placeOf(/** @type {HTMLElement} */ (draft.previousElementSibling));
      if (!comments.some((it) => isSamePlace(it, place))) draft.remove();
    }
  });
}

/** @param {HTMLElement} part */
async function load(part) {
  nearScreen.unobserve(part);
  const query = new URLSearchParams({ patch: diff?.dataset.patch ?? "", file: part.dataset.file ?? "", part: part.dataset.part ?? "" });
  try {
    const response = await fetch(`lines?${query}`);
    const text = await response.text();
    if (!response.ok) return part.replaceChildren(element("p", {}, text));
    part.replaceChildren(...parse(text).body.childNodes);
    part.classList.remove("unloaded");
    showDrafts(part);
  } catch {
    part.replaceChildren(element("p", {}, "These lines will load once crew answers again."));
    setTimeout(() => nearScreen.observe(part), RETRY_MILLISECONDS);
  }
}

/** @param {HTMLElement} line @returns {import("./drafts.js").Place} */
function placeOf(line) {
  return {
    file: /** @type {HTMLElement} */ (line.closest(".file")).dataset.path ?? "",
    line: Number(line.dataset.new ?? line.dataset.old),
    isRemoved: line.dataset.new === undefined,
    code: (line.textContent ?? "").slice(0, 200).toWellFormed(),
  };
}

/**
 * A comment whose line has changed since is shown only in the dialog that sends it.
 * @param {HTMLElement} part
 */
function showDrafts(part) {
  const comments = commentsOn(task);
  if (comments.length === 0) return;
  for (const line of /** @type {NodeListOf<HTMLElement>} */ (part.querySelectorAll(".line"))) {
    const place = placeOf(line);
    const comment = comments.find((it) => isSamePlace(it, place));
    if (comment) addDraft(line, comment.text);
  }
}

/** @param {HTMLElement} line */
export function commentOn(line) {
  const next = line.nextElementSibling;
  (next?.matches(".draft") ? next : addDraft(line, "")).querySelector("textarea")?.focus();
}

/** @param {HTMLElement} line @param {string} text */
function addDraft(line, text) {
  const place = placeOf(line);
  const field = element("textarea", { value: text, rows: 2, placeholder: "What should change here?", ariaLabel: `Comment on line ${place.line}` });
  const leave = () => {
    focusOn(line);
    if (!field.value.trim()) draft.remove();
  };
  const discard = () => {
    field.value = "";
    saveComment(task, place, "");
    leave();
  };
  const buttons = element(
    "div",
    { className: "buttons" },
    element("button", { type: "button", onclick: leave }, "Done"),
    element("button", { type: "button", className: "quiet", onclick: discard }, "Delete"),
    element("small", {}, "A draft, sent with your next message"),
  );
  const draft = element("div", { className: "draft" }, field, buttons);
  field.addEventListener("input", () => saveComment(task, place, field.value));
  field.addEventListener("keydown", (event) => {
    if (event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey))) leave();
  });
  line.after(draft);
  return draft;
}

/**
 * Lines are no stops for Tab, since there may be thousands.
 * @param {HTMLElement} target
 */
export function focusOn(target) {
  if (target.matches(".line")) target.tabIndex = -1;
  target.focus();
}
