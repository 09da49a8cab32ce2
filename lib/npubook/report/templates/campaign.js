// The campaign page's controls. The URL fragment holds the state, from which the controls and the content are drawn.
const form = getElement("filters");
const FILTER_COLUMNS = ["module", "version", "status", "hardware_related", "coverage", "outcome", "docs", ...forecastColumns, "runs", "action"];
const DEFAULT_STATE = {
  search: "", compare: "", ...Object.fromEntries(FILTER_COLUMNS.map((column) => [column, ""])),
  by: "module", bars: "", sort: "action", order: "ascending",
};
let state = DEFAULT_STATE;

/** Return the [label, value] pairs that the filter on `column` offers. */
function listFilterOptions(column) {
  if (column in HARDWARE_COLUMNS) {
    const { names, vocabulary } = HARDWARE_COLUMNS[column], labels = Object.entries(data.labels[vocabulary]);
    return names.flatMap((name) => labels.map(([value, label]) => [`${getLabel("device", name)} ${label}`, `${value}:${name}`]));
  }
  const values = column === "version" ? data.versions : listDistinct(rows.map((row) => row[column])).filter(Boolean).sort();
  return values.map((value) => [getLabel(VOCABULARIES[column], value), value]);
}

/** Add a select element for each of `FILTER_COLUMNS`, and a comparison for each pair of versions. */
function createControls() {
  for (const column of FILTER_COLUMNS) {
    const select = appendElement("select", "", appendElement("label", getLabel("column", column), form), { id: column });
    for (const option of [[getLabel("campaign", "all"), ""], ...listFilterOptions(column)]) select.add(new Option(...option));
  }
  data.versions.forEach((from, index) => data.versions.slice(index + 1)
    .forEach((to) => getElement("compare").add(new Option(`${from} → ${to}`, JSON.stringify([from, to])))));
}

/** Return the columns of the table, which depend on whether `compare` selects a comparison. */
function listColumns(compare) {
  const detailColumns = ["hardware_related", "coverage", "count", "outcome", "docs", ...forecastColumns, "runs"];
  return ["api", "version", ...(compare ? ["changes"] : detailColumns), "action"];
}

/** Return the state in the URL fragment. A missing value, or one that the page does not offer, becomes the default. */
function readState() {
  const parameters = new URLSearchParams(location.hash.slice(1)), parsed = { ...DEFAULT_STATE };
  for (const key of Object.keys(parsed).filter((key) => parameters.has(key))) {
    const choices = { sort: listColumns(parsed.compare), order: ["descending"], bars: ["all"] }[key]
      ?? (getElement(key).options && [...getElement(key).options].map((option) => option.value));
    if (!choices || choices.includes(parameters.get(key))) parsed[key] = parameters.get(key);
  }
  return parsed;
}

/** Apply `changes` to the state in the URL, in a new history entry unless `replacesEntry` is set, and redraw the page. */
function navigateTo(changes, replacesEntry = false) {
  const entries = Object.entries({ ...state, ...changes }).filter(([key, value]) => value !== DEFAULT_STATE[key]);
  const fragment = String(new URLSearchParams(entries));
  if (fragment !== location.hash.slice(1)) history[replacesEntry ? "replaceState" : "pushState"](null, "", `#${fragment}`);
  drawPage();
}

/** Draw the controls, the charts and the table for the state in the URL, keeping the keyboard focus. */
function drawPage() {
  state = readState();
  const selectedRows = selectRows(state), focusedId = document.activeElement?.id;
  for (const control of form.elements) {
    if (control.value !== state[control.id]) control.value = state[control.id];
    control.parentElement.classList.toggle("active", state[control.id] !== DEFAULT_STATE[control.id]);
  }
  getElement("count").textContent = selectedRows.length;
  drawCharts(selectedRows, state);
  drawTable(selectedRows, listColumns(state.compare), state);
  if (focusedId) getElement(focusedId)?.focus({ preventScroll: true });
}

/** Apply the value of the control that `event` targets. Typing adds one history entry, not one for each character. */
function handleInput({ target, isComposing }) {
  if (!isComposing) navigateTo({ [target.id]: target.value }, Boolean(target.id === "search" && state.search && target.value));
}

createControls();
form.oninput = handleInput;
form.addEventListener("compositionend", handleInput);
form.onsubmit = (event) => event.preventDefault();
getElement("reset").onclick = () => navigateTo(DEFAULT_STATE);
addEventListener("popstate", drawPage);
addEventListener("beforeprint", fillTableForPrint);
addEventListener("afterprint", () => { table.classList.remove("printing"); drawPage(); });
drawPage();
