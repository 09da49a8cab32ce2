// The campaign's rows, and the functions that filter, compare and sort them.
const data = JSON.parse(getElement("data").textContent);
const VOCABULARIES = { status: "status", hardware_related: "related", coverage: "coverage", outcome: "outcome", action: "action" };
const COMPARED_COLUMNS = ["status", "hardware_related", "coverage", "outcome", "docs", "runs"];
const getLabel = (vocabulary, value) => data.labels[vocabulary]?.[value] ?? value ?? "";
const formatCell = (row, column) => String(getLabel(VOCABULARIES[column], row[column]));
const isNonNpu = (device) => device in data.labels.device && device !== "npu";
const listDistinct = (values) => [...new Set(values)];

/** Return the family or model number in a hardware name, such as `A2` or `950DT`, or else its label. */
function abbreviateHardware(hardware) {
  return hardware.match(/A\d|\d{3}\w*/)?.[0] ?? getLabel("hardware", hardware);
}

/** Convert an element of `data.supportValues` to row fields. A mark is a [text, state] pair. */
function unpackSupport([docs, verified, contradicted]) {
  const entries = Object.entries(docs ?? {}).map(([name, isSupported]) => [abbreviateHardware(name), isSupported]);
  const docsMarks = entries.map(([name, isSupported]) => [name + (isSupported ? "✔" : "✘"), String(isSupported)]);
  const runsMarks = Object.entries(verified).map(([device, state]) =>
    [`${getLabel("device", device)} ${getLabel("verified", state)}`, isNonNpu(device) ? `non-npu ${state}` : state]);
  return {
    verified, contradicted: contradicted.join(" "), marks: { docs: docsMarks, runs: runsMarks },
    // Where two hardware names have one abbreviation, "unsupported" takes precedence.
    support: docs && Object.fromEntries(entries.sort(([, left], [, right]) => right - left)),
    docs: docsMarks.map(([text]) => text).join(" ") || getLabel("mark", docs ? "no_entry" : "unsearched"),
    runs: runsMarks.map(([text]) => text).join("；") || getLabel("verified", "not_run"),
  };
}
const supportFields = data.supportValues.map(unpackSupport);

/** Convert an array from `pack_row` in `html_pages.py` to a row object. `rank` is its index in the default order. */
function unpackRow([api, version, module, status, related, coverage, outcome, count, action, report, supportIndex], rank) {
  return {
    api, version, module, status, hardware_related: String(related), coverage, outcome, count, action, report, rank,
    changes: "", lowercaseApi: api.toLowerCase(), ...supportFields[supportIndex],
  };
}
const rows = data.rows.map(unpackRow), previousRows = data.previousRows?.map(unpackRow);
const forecastColumns = rows.some((row) => row.contradicted) ? ["contradicted"] : [];

/** The columns that have one state for each hardware name. A filter on one has the value `STATE:NAME`. */
const HARDWARE_COLUMNS = {
  runs: {
    vocabulary: "verified",
    names: listDistinct(["A2", "A3", "A5", ...rows.flatMap((row) => Object.keys(row.verified))]),
    getState: (row, name) => row.verified[name] ?? "not_run",
  },
  docs: {
    vocabulary: "mark",
    names: listDistinct(rows.flatMap((row) => Object.keys(row.support ?? {}))),
    getState: (row, name) => (row.support ? String(row.support[name] ?? "no_entry") : "unsearched"),
  },
};

/** Return the predicate of the filter `value` on `column`. A filter on hardware matches no absent API. */
function createPredicate(column, value) {
  if (!(column in HARDWARE_COLUMNS)) return (row) => row[column] === value;
  const [, state, name] = value.match(/(.*?):(.*)/);
  return (row) => row.status !== "absent" && HARDWARE_COLUMNS[column].getState(row, name) === state;
}

/**
 * Return the rows that differ from their baseline row, and set their `changes`.
 * `comparison` is "previous" for the previous campaign, or the JSON of a [from, to] pair of versions.
 */
function findChangedRows(comparison) {
  const isPrevious = comparison === "previous", [from, to] = isPrevious ? [] : JSON.parse(comparison);
  const getKey = (row) => (isPrevious ? `${row.api} ${row.version}` : row.api);
  const baselineRows = isPrevious ? previousRows : rows.filter((row) => row.version === from);
  const baseline = new Map(baselineRows.map((row) => [getKey(row), row]));
  return rows.filter((row) => isPrevious || row.version === to).filter((row) => {
    const oldRow = baseline.get(getKey(row));
    row.changes = !oldRow ? getLabel("campaign", "added") : COMPARED_COLUMNS.filter((column) => oldRow[column] !== row[column])
      .map((column) => `${getLabel("column", column)}：${formatCell(oldRow, column)} → ${formatCell(row, column)}`).join("；");
    return row.changes;
  });
}

/** Return the rows that match `search`, `compare` and the column filters of `state`, sorted by its `sort` and `order`. */
function selectRows({ search, compare, sort, order, by, bars, ...filters }) {
  const query = search.trim().toLowerCase(), sign = order === "descending" ? -1 : 1;
  const predicates = Object.entries(filters).filter(([, value]) => value).map((entry) => createPredicate(...entry));
  const getSortKey = (row) => (sort === "action" ? row.rank : sort === "version" ? data.versions.indexOf(row.version) : row[sort] ?? "");
  return (compare ? findChangedRows(compare) : rows)
    .filter((row) => row.lowercaseApi.includes(query) && predicates.every((predicate) => predicate(row)))
    .map((row) => [getSortKey(row), row])
    .sort(([left], [right]) => sign * ((left > right) - (left < right)))
    .map(([, row]) => row);
}
