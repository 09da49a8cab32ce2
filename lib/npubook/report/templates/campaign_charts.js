// The campaign's stacked bar charts. Each segment is a button that filters the table to the rows that it counts.
const MAX_BAR_COUNT = 12;
const COLORS = {
  full: "#2a9d66", partial: "#4c8fd6", none: "#d9822b", passed: "#2a9d66", qualified: "#c9b037", failed: "#d64545",
  upstream_as_is: "#2a9d66", patch_upstream: "#4c8fd6", issue_only: "#8f6fd0", new_test: "#d9822b", absent: "#555",
  true: "#2a9d66", false: "#d64545", no_entry: "#d9822b",
};
const getColor = (value) => COLORS[value] ?? "#aaa";
const listSegmentValues = (vocabulary) =>
  listDistinct([...Object.keys(COLORS), ...Object.keys(data.labels[vocabulary])]).filter((value) => value in data.labels[vocabulary]);
const formatMessage = (key, count) => getLabel("campaign", key).replace("%d", count);

/** Return the bar named `name` of `barRows`. `getValue(row)` is a row's segment, and `getFilters(value)` selects it. */
function createBar(name, barRows, getValue, getFilters) {
  const counts = {};
  for (const value of barRows.map(getValue)) counts[value] = (counts[value] ?? 0) + 1;
  return { name, total: barRows.length, counts, getFilters };
}

/** Return a map from each value of `column` to its rows among `chartRows`. */
function groupRows(chartRows, column) {
  const groups = new Map();
  for (const row of chartRows) (groups.get(row[column]) ?? groups.set(row[column], []).get(row[column])).push(row);
  return groups;
}

/** Append the name, the segments and the total of `bar` to `grid`. `idPrefix` keeps the segments' IDs stable. */
function appendBar(grid, { name, total, counts, getFilters, isNonNpu }, vocabulary, idPrefix) {
  appendElement("span", name, grid);
  const segments = appendElement("div", "", grid, { className: isNonNpu ? "bar non-npu" : "bar" });
  for (const value of listSegmentValues(vocabulary).filter((key) => counts[key])) {
    const title = `${name}：${getLabel(vocabulary, value)} ${counts[value]}`, onclick = () => navigateTo(getFilters(value));
    const segment = appendElement("button", "", segments, { id: `${idPrefix}-${name}-${value}`, title, ariaLabel: title, onclick });
    Object.assign(segment.style, { flex: counts[value], background: getColor(value) });
  }
  appendElement("span", total, grid);
}

/** Append the chart of `column` with its `bars`, largest first, and its `notes`. `showsAllBars` lifts `MAX_BAR_COUNT`. */
function drawChart(column, vocabulary, { bars, notes }, showsAllBars) {
  const section = appendElement("section", "", getElement("charts"), { id: `chart-${column}` });
  appendElement("h3", getLabel("column", column), section);
  const legend = appendElement("div", "", section, { className: "legend" });
  for (const value of listSegmentValues(vocabulary)) {
    const total = bars.filter((bar) => !bar.isNonNpu).reduce((sum, bar) => sum + (bar.counts[value] ?? 0), 0);
    if (!bars.some((bar) => bar.counts[value])) continue;
    const item = appendElement("span", "", legend);
    appendElement("i", "", item).style.background = getColor(value);
    item.append(`${getLabel(vocabulary, value)} ${total}`);
  }
  const grid = appendElement("div", "", section, { className: "bars" }), note = appendElement("p", notes.join(""), section);
  bars.sort((left, right) => right.total - left.total);
  for (const bar of showsAllBars ? bars : bars.slice(0, MAX_BAR_COUNT)) appendBar(grid, bar, vocabulary, column);
  if (bars.length <= MAX_BAR_COUNT) return;
  if (!showsAllBars) note.append(formatMessage("omitted_bars", bars.length - MAX_BAR_COUNT));
  const onclick = () => navigateTo({ bars: showsAllBars ? "" : "all" });
  appendElement("button", getLabel("campaign", showsAllBars ? "show_largest" : "show_all"), note, { id: `toggle-${column}`, onclick });
}

/** Return the bars of `column`, one for each value of `groupColumn` in `selectedRows`, and notes on omitted rows. */
function buildColumnChart(selectedRows, column, groupColumn) {
  const chartRows = selectedRows.filter((row) => row[column]), omittedCount = selectedRows.length - chartRows.length;
  const bars = [...groupRows(chartRows, groupColumn)].map(([name, barRows]) =>
    createBar(name, barRows, (row) => row[column], (value) => ({ [groupColumn]: name, [column]: value })));
  return { bars, notes: omittedCount ? [formatMessage("omitted_empty", omittedCount)] : [] };
}

/** Return the bars of `column`, one for each hardware name and, if `isByVersion`, version, and notes on omitted rows. */
function buildHardwareChart(selectedRows, column, isByVersion) {
  const { names, getState } = HARDWARE_COLUMNS[column], chartRows = selectedRows.filter((row) => row.status !== "absent");
  const groups = isByVersion ? [...groupRows(chartRows, "version")] : chartRows.length ? [["", chartRows]] : [];
  const bars = names.flatMap((name) => groups.map(([version, barRows]) => Object.assign(createBar(
    `${getLabel("device", name)} ${version}`.trim(), barRows, (row) => getState(row, name),
    (state) => ({ [column]: `${state}:${name}`, ...(version && { version }) })), { isNonNpu: isNonNpu(name) })));
  const absentCount = selectedRows.length - chartRows.length;
  const notes = [
    absentCount && formatMessage("omitted_absent", absentCount),
    names.some(isNonNpu) && getLabel("campaign", "non_npu"),
    !names.length && getLabel("campaign", "no_hardware"),
  ];
  return { bars, notes: notes.filter(Boolean) };
}

/** Replace the charts with those of `selectedRows`, grouped by the column `by`. `bars` is "all" or empty. */
function drawCharts(selectedRows, { by, bars }) {
  getElement("charts").replaceChildren();
  for (const column of ["coverage", "outcome"]) drawChart(column, column, buildColumnChart(selectedRows, column, by), bars === "all");
  for (const [column, { vocabulary }] of Object.entries(HARDWARE_COLUMNS)) {
    drawChart(column, vocabulary, buildHardwareChart(selectedRows, column, by === "version"), bars === "all");
  }
}
