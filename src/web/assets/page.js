// Buttons, dialogs and keys.

import { commentOn, focusOn } from "./diff.js";
import { commentsOn, element, noteSending, saveComment, saveText, settle, textFor } from "./drafts.js";
import { schedule, update } from "./live.js";

/** These name what was on screen, and are refused if the task has moved on. */
const DECISIONS = ["land", "fix", "approve", "reject", "answer", "waive"];
/** A result that went well leaves by itself. */
const RESULT_MILLISECONDS = 12_000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
const field = /** @type {HTMLTextAreaElement} */ (byId("confirm-text"));
const yes = /** @type {HTMLButtonElement} */ (byId("confirm-yes"));

/**
 * Shows what a button will do, and does it on a yes.
 * @param {HTMLElement} button
 */
function ask(button) {
  const { verb = "", task = "", label = "", detail = "", text } = button.dataset;
  // Fixed now, so that no update can change what the dialog has named.
  const seen = DECISIONS.includes(verb) ? JSON.parse(byId("task").dataset.seen ?? "null") : null;
  const commits = Object.entries(seen?.commits ?? {}).map(([repo, commit]) => `${repo} at ${commit.slice(0, 8)}`);
  const takesComments = "comments" in button.dataset;
  const unsent = takesComments ? 0 : commentsOn(task).length;
  byId("confirm-title").textContent = task ? `${label}: ${task}` : label;
  byId("confirm-detail").textContent = [
    detail,
    commits.length > 0 ? `This is for ${commits.join(", ")}.` : "",
    seen && unsent > 0 ? "Your draft comments are not sent with this." : "",
  ].join(" ");
  byId("confirm-error").textContent = "";
  listComments(task, takesComments);
  Object.assign(field, { hidden: text === undefined, placeholder: text ?? "", value: textFor(task, verb) });
  field.oninput = () => saveText(task, verb, field.value);
  Object.assign(yes, { disabled: false, textContent: takesComments ? "Send" : label });
  const confirm = async () => {
    const drafts = { verb, task, text: field.value, comments: takesComments ? commentsOn(task) : [] };
    // A dialog with text stays until the answer, so that a refusal leaves the words in place.
    if (text === undefined) dialog.close();
    else yes.disabled = true;
    const receipt = text === undefined ? "" : noteSending(drafts);
    const failure = await act({ ...drafts, seen, receipt });
    if (!failure) settle(receipt, true);
    // The dialog may be about something else by now.
    if (text === undefined || yes.onclick !== confirm) return;
    yes.disabled = false;
    if (failure) byId("confirm-error").textContent = failure;
    else dialog.close();
  };
  yes.onclick = confirm;
  dialog.showModal();
  (text === undefined ? /** @type {HTMLElement} */ (dialog.querySelector("[data-close]")) : field).focus();
}

/** @param {string} task @param {boolean} isShown */
function listComments(task, isShown) {
  const items = (isShown ? commentsOn(task) : []).map((comment) => {
    const onclick = () => {
      saveComment(task, comment, "");
      listComments(task, true);
      field.focus();
    };
    const place = element("code", { className: "dim" }, `${comment.file}:${comment.line}`);
    const words = element("div", {}, place, element("p", { className: "prose" }, comment.text));
    return element("li", {}, words, element("button", { type: "button", className: "quiet", ariaLabel: "Delete this comment", onclick }, "×"));
  });
  byId("confirm-comments").replaceChildren(...items);
}

/**
 * @param {object} pressed
 * @returns {Promise<string | undefined>} Why it failed, if it did.
 */
async function act(pressed) {
  const soon = setTimeout(update, 200);
  try {
    const response = await fetch("act", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(pressed) });
    const text = await response.text();
    // The tree's own answers are among the results already.
    if (!response.ok && response.status !== 409 && !dialog.open) tell(text);
    return response.ok ? undefined : text;
  } catch {
    const failure = "crew did not answer, so this may or may not have been done. Look at the task before you try again.";
    if (!dialog.open) tell(failure);
    return failure;
  } finally {
    clearTimeout(soon);
    update();
  }
}

/** @param {string} failure */
function tell(failure) {
  Object.assign(byId("confirm-title"), { textContent: "That did not go through" });
  Object.assign(byId("confirm-detail"), { textContent: "" });
  Object.assign(byId("confirm-error"), { textContent: failure });
  Object.assign(yes, { disabled: false, textContent: "OK", onclick: () => dialog.close() });
  field.hidden = true;
  listComments("", false);
  dialog.showModal();
}

/** @param {Element} result */
const dismissalOf = (result) => `dismissed ${location.pathname.split("/")[1]} ${result.id}`;

/** @param {Element} result */
function dismiss(result) {
  sessionStorage.setItem(dismissalOf(result), "yes");
  result.toggleAttribute("hidden", true);
}

/** @type {Set<string>} */
const leaving = new Set();

/** Adds what only the browser knows to what the server has sent. */
function decorate() {
  for (const result of document.querySelectorAll(".result")) {
    result.toggleAttribute("hidden", sessionStorage.getItem(dismissalOf(result)) !== null);
    if (result.hasAttribute("data-receipt")) settle(result.getAttribute("data-receipt") ?? "", result.matches(".good"));
    if (result.matches(".good") && !leaving.has(result.id)) {
      leaving.add(result.id);
      setTimeout(dismiss, RESULT_MILLISECONDS, result);
    }
  }
  for (const button of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-comments]"))) {
    const count = commentsOn(button.dataset.task ?? "").length;
    if (count > 0) button.dataset.count = String(count);
    else delete button.dataset.count;
  }
  const [task, head] = [byId("task"), document.getElementById("task-head")];
  if (!head) return;
  // Until there is something to decide, a page without a diff follows the task.
  if (!task.hasAttribute("data-deciding") && "follows" in task.dataset) task.dataset.seen = head.dataset.seen;
  task.toggleAttribute("data-deciding", "matters" in head.dataset);
  byId("moved").hidden = !("matters" in head.dataset) || task.dataset.seen === head.dataset.seen;
}

/**
 * Moves the focus to the next or the previous of these, starting from what is in view.
 * @param {string} selector @param {1 | -1} step
 */
function move(selector, step) {
  const all = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
  // For a moment, the focus stays in a dialog that has closed.
  const current = document.activeElement?.checkVisibility() ? document.activeElement : document.body;
  const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const isBeyond = (/** @type {HTMLElement} */ it) =>
    current !== document.body ? (current.compareDocumentPosition(it) & side) !== 0 : it.getBoundingClientRect().top > 60;
  const next = step > 0 || current === document.body ? all.find(isBeyond) : all.findLast(isBeyond);
  if (next) focusOn(next);
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button) return;
  const { verb, task, detail } = button.dataset;
  if (verb && detail !== undefined) ask(button);
  else if (verb) act({ verb, task });
  else if ("close" in button.dataset) button.closest("dialog")?.close();
  else if ("dismiss" in button.dataset) dismiss(/** @type {Element} */ (button.closest(".result")));
  else if (button.id === "show-keys") /** @type {HTMLDialogElement} */ (byId("keys")).showModal();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (dialog.open && key === "Enter" && (event.ctrlKey || event.metaKey)) return yes.click();
  if (!(target instanceof HTMLElement) || target.closest(".draft, dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  const isOnLine = target.matches(".line");
  const items = "a.row, a.lane, .file[open] .line";
  const keyed = [...document.querySelectorAll("[data-key]")].find((it) => it.getAttribute("data-key") === key);
  if (key === "j" || (key === "ArrowDown" && isOnLine)) move(items, 1);
  else if (key === "k" || (key === "ArrowUp" && isOnLine)) move(items, -1);
  else if (key === "]" || key === "[") move(".file > summary", key === "]" ? 1 : -1);
  else if (key === "Enter" && isOnLine) commentOn(target);
  else if (keyed instanceof HTMLElement) keyed.click();
  else return;
  event.preventDefault();
});

document.addEventListener("updated", decorate);
document.addEventListener("drafts", decorate);
document.addEventListener("visibilitychange", () => document.hidden || update());
byId("port").textContent = location.port;
decorate();
schedule();
