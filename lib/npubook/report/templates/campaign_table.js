// The campaign's table. Rows wrap, so their heights vary. Each chunk of rows is a <tbody>, which has cells only while it
// is near the viewport, and otherwise keeps its measured or estimated height.
const CHUNK_ROW_COUNT = 20, MAX_PRINTED_ROW_COUNT = 2000;
const COLUMN_WEIGHTS = {
  api: 25, version: 6, hardware_related: 8, coverage: 8, count: 6, outcome: 9, docs: 12, contradicted: 7, runs: 14, action: 15, changes: 45,
};
const table = getElement("table"), chunkObserver = new IntersectionObserver(updateChunks, { rootMargin: "400px" });
let tableRows = [], tableColumns = [];

/** Append the cell of `row` in `column` to `tableRow`. */
function appendCell(tableRow, row, column) {
  const cell = appendElement("td", "", tableRow, { className: column, role: "cell" });
  cell.dataset.label = getLabel("column", column);
  if (column === "api") {
    const name = appendElement(row.report ? "a" : "span", "", cell);
    if (row.report) name.href = row.report.split("/").map(encodeURIComponent).join("/");
    for (const part of row.api.split(/(?=\.)/)) name.append(part, document.createElement("wbr"));
  } else if (row.marks[column]?.length) {
    for (const [text, state] of row.marks[column]) appendElement("span", text, cell, { className: `badge ${state}` });
  } else {
    cell.textContent = formatCell(row, column);
  }
  if (column === "action" && !row.report) {
    const command = ["npubook", "run", row.api, "--version", row.version].map(quoteArgument).join(" ");
    const button = appendElement("button", getLabel("campaign", "copy_command"), cell, { title: command });
    Object.assign(button.dataset, { copy: command, command: "" });
  }
}

/** Give `chunk` its rows, unless it has them. */
function fillChunk(chunk) {
  if (chunk.rows.length) return;
  chunk.style.height = "";
  tableRows.slice(chunk.startIndex, chunk.startIndex + CHUNK_ROW_COUNT).forEach((row, offset) => {
    const tableRow = appendElement("tr", "", chunk, { role: "row", ariaRowIndex: chunk.startIndex + offset + 2 });
    for (const column of tableColumns) appendCell(tableRow, row, column);
  });
}

/** Fill the chunks of the observer's `entries` that are near the viewport, and empty the others unless they have the focus. */
function updateChunks(entries) {
  for (const { target: chunk, isIntersecting, boundingClientRect } of entries) {
    if (isIntersecting) {
      fillChunk(chunk);
    } else if (chunk.rows.length && !chunk.contains(document.activeElement) && !table.classList.contains("printing")) {
      chunk.style.height = `${boundingClientRect.height}px`;
      chunk.replaceChildren();
    }
  }
}

/** Replace the header with one sort button for each of `tableColumns`, and mark the column `sort` with `order`. */
function drawHeader(sort, order) {
  table.style.setProperty("--columns", tableColumns.map((column) => `minmax(0, ${COLUMN_WEIGHTS[column]}fr)`).join(" "));
  table.tHead.replaceChildren();
  const headerRow = appendElement("tr", "", table.tHead, { role: "row" });
  for (const column of tableColumns) {
    const cell = appendElement("th", "", headerRow, { role: "columnheader", ariaSort: column === sort ? order : null });
    cell.dataset.label = getLabel("column", column);
    const onclick = () => navigateTo({ sort: column, order: column === sort && order === "ascending" ? "descending" : "ascending" });
    appendElement("button", cell.dataset.label, cell, { id: `sort-${column}`, onclick });
  }
}

/** Show `selectedRows` in `columns`. The first chunk is filled at once, and its height is the estimate for the others. */
function drawTable(selectedRows, columns, { sort, order }) {
  [tableRows, tableColumns] = [selectedRows, columns];
  table.ariaRowCount = tableRows.length + 1;
  table.style.minHeight = `${table.offsetHeight}px`; // keeps the scroll position while the chunks are replaced
  drawHeader(sort, order);
  chunkObserver.disconnect();
  chunkObserver.takeRecords();
  table.replaceChildren(table.tHead);
  let rowHeight = 0;
  for (let startIndex = 0; startIndex < tableRows.length; startIndex += CHUNK_ROW_COUNT) {
    const chunk = appendElement("tbody", "", table, { startIndex, role: "rowgroup" });
    if (startIndex === 0) {
      fillChunk(chunk);
      rowHeight = chunk.offsetHeight / chunk.rows.length;
    } else {
      chunk.style.height = `${rowHeight * Math.min(CHUNK_ROW_COUNT, tableRows.length - startIndex)}px`;
    }
    chunkObserver.observe(chunk);
  }
  table.style.minHeight = "";
  getElement("no-rows").hidden = tableRows.length > 0;
  getElement("print-limit").hidden = tableRows.length <= MAX_PRINTED_ROW_COUNT;
  getElement("printed-count").textContent = MAX_PRINTED_ROW_COUNT;
}

/** Fill the chunks of the first `MAX_PRINTED_ROW_COUNT` rows, and exclude the others from printing. */
function fillTableForPrint() {
  table.classList.add("printing");
  for (const chunk of table.tBodies) {
    if (chunk.startIndex < MAX_PRINTED_ROW_COUNT) fillChunk(chunk);
    else chunk.className = "screen-only";
  }
}
