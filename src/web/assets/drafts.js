// What the person has written and not sent. It is kept in the browser, so a reload loses nothing.

/**
 * A comment on one line of a diff.
 * @typedef {{file: string, line: number, isRemoved: boolean, code: string, text: string}} Comment
 * @typedef {Omit<Comment, "text">} Place
 */

/** @param {string} task @returns {Comment[]} */
export function commentsOn(task) {
  return JSON.parse(localStorage.getItem(`comments ${task}`) ?? "[]");
}

/** @param {Place} one @param {Place} other */
export function isSamePlace(one, other) {
  return one.file === other.file && one.line === other.line && one.isRemoved === other.isRemoved && one.code === other.code;
}

/**
 * A blank text deletes the comment.
 * @param {string} task @param {Place} place @param {string} text
 */
export function saveComment(task, place, text) {
  const comments = commentsOn(task).filter((it) => !isSamePlace(it, place));
  if (text.trim()) comments.push({ ...place, text });
  comments.sort((one, other) => one.file.localeCompare(other.file) || one.line - other.line);
  keep(`comments ${task}`, comments.length > 0 ? JSON.stringify(comments) : "");
  document.dispatchEvent(new Event("drafts"));
}

/** @param {string} task @param {string} verb */
export function textFor(task, verb) {
  return localStorage.getItem(`${verb} ${task}`) ?? "";
}

/** @param {string} task @param {string} verb @param {string} text */
export function saveText(task, verb, text) {
  keep(`${verb} ${task}`, text);
}

/**
 * Notes what is being sent, since the page may be left before the answer comes.
 * @param {{task: string, verb: string, text: string, comments: Comment[]}} drafts
 * @returns {string} The receipt that crew gives back with its answer.
 */
export function noteSending(drafts) {
  const receipt = crypto.getRandomValues(new Uint32Array(2)).join("-");
  keep(`sending ${receipt}`, JSON.stringify(drafts));
  return receipt;
}

/**
 * Deletes the drafts that were sent, unless they have been edited since.
 * @param {string} receipt @param {boolean} wasSent
 */
export function settle(receipt, wasSent) {
  const sent = JSON.parse(localStorage.getItem(`sending ${receipt}`) ?? "null");
  keep(`sending ${receipt}`, "");
  if (!sent || !wasSent) return;
  if (textFor(sent.task, sent.verb) === sent.text) saveText(sent.task, sent.verb, "");
  for (const draft of commentsOn(sent.task)) {
    if (sent.comments.some((/** @type {Comment} */ it) => isSamePlace(it, draft) && it.text === draft.text)) saveComment(sent.task, draft, "");
  }
}

/** @param {string} key @param {string} value */
function keep(key, value) {
  if (value) localStorage.setItem(key, value);
  else localStorage.removeItem(key);
}

/**
 * Makes an element. Text is added as text, never as markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
