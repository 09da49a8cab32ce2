"use strict";
const FEEDBACK_MILLISECONDS = 1500;
const getElement = (id) => document.getElementById(id);

/** Append a `tag` element with the text `text` and the DOM `properties` to `parent`, and return it. */
function appendElement(tag, text, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }, properties));
}

/**
 * Copy `text` with the clipboard API or, where that is missing or denied, with `execCommand`. Return whether it was
 * copied. If not, the dialog stays open with `text` selected, for the user to copy.
 */
async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const dialog = getElement("copy-dialog"), field = dialog.querySelector("textarea");
    field.value = text;
    dialog.showModal();
    field.select();
    const isCopied = document.execCommand?.("copy");
    if (isCopied) dialog.close();
    return isCopied;
  }
}

/** Return `argument` quoted for a POSIX shell, if it needs to be. */
function quoteArgument(argument) {
  return /^[\w./=+-]+$/.test(argument) ? argument : `'${argument.replaceAll("'", "'\\''")}'`;
}

/** Return the `--out` option for the page's own directory, or "" if the page was not opened as a file. */
function formatOutputOption() {
  return location.protocol === "file:" ? ` --out ${quoteArgument(decodeURIComponent(location.pathname.replace(/\/[^/]*$/, "")))}` : "";
}

/** Copy the `data-copy` attribute of the button that `event` targets, if any. `data-command` appends `--out` to it. */
async function handleCopyClick(event) {
  const button = event.target.closest("button[data-copy]");
  if (button && await copyText(button.dataset.copy + ("command" in button.dataset ? formatOutputOption() : ""))) {
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), FEEDBACK_MILLISECONDS);
  }
}

/** Give each body cell of `table` its column title as `data-label`, which the layout for narrow screens displays. */
function labelCells(table) {
  const titles = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td")) cell.dataset.label = titles[cell.cellIndex];
  table.classList.add("stackable");
}

/** Expand the collapsed sections, except the context of each call site, until printing ends. */
function expandForPrint() {
  const sections = document.querySelectorAll("details:not([open], .site)");
  sections.forEach((section) => (section.open = true));
  addEventListener("afterprint", () => sections.forEach((section) => (section.open = false)), { once: true });
}

for (const button of [...document.querySelectorAll("button[data-copy][hidden]")].reverse()) {
  button.hidden = false;
  button.removeAttribute("style");
  getElement("buttons").append(button);
}
document.querySelectorAll(".output table:has(thead th:nth-child(4))").forEach(labelCells);
document.addEventListener("click", handleCopyClick);
getElement("copy-close").onclick = () => getElement("copy-dialog").close();
addEventListener("beforeprint", expandForPrint);
