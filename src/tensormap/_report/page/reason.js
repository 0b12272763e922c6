// Why two tasks are ordered: what `Graph.why` answers, looked up in the tables that it filled.
// Whether two views overlap, where, and with which hazard is never worked out here.

const firstPair = [0]; // for each view, where its rows of `data.pairs` begin
for (const size of data.views.pairs) firstPair.push(firstPair.at(-1) + size);
const knownSharings = new Map();

/** What a view shares with those of earlier tasks: a map from each to a row of `data.sharings`. */
function sharingsOf(view) {
  if (!knownSharings.has(view)) {
    const [from, to] = [firstPair[view], firstPair[view + 1]];
    const entries = data.pairs.distance.slice(from, to).map((distance, i) => [view - distance, data.pairs.sharing[from + i]]);
    knownSharings.set(view, new Map(entries));
  }
  return knownSharings.get(view);
}

/** Whether two arguments' memory was alive at once, and did not merely have the same address. */
const coexist = (a, b) => a.allocation === b.allocation || !a.allocation || !b.allocation;

/** The pairs of arguments that the solver has an answer for, in the order in which `why` prefers them. */
function pairsBetween(earlier, later) {
  const byView = groupBy(argumentsOf(earlier), (a) => a.view);
  const pairs = [];
  for (const b of argumentsOf(later)) {
    const sharings = sharingsOf(b.view);
    for (const view of (sharings.size < byView.size ? sharings : byView).keys()) {
      if (!sharings.has(view) || !byView.has(view)) continue;
      const [verdict, elements, size] = data.sharings[sharings.get(view)];
      for (const a of byView.get(view).filter((a) => coexist(a, b))) {
        pairs.push({ a, b, hazard: data.hazards[a.mode][b.mode], verdict, elements, size });
      }
    }
  }
  const byHazard = (x, y) => String(x.hazard).localeCompare(String(y.hazard));
  return pairs.sort((x, y) => byHazard(x, y) || x.a.position - y.a.position || x.b.position - y.b.position);
}

/** { kind: "conflict" or "future", cause, pairs }, or null if nothing orders the two directly. */
function directReason(earlier, later) {
  const hazards = pairsBetween(earlier, later).filter((pair) => pair.hazard);
  let pairs = hazards.filter((pair) => pair.verdict !== "disjoint");
  if (!pairs.length && tasks.futures[later]?.includes(earlier)) return { kind: "future", cause: "takes its future", pairs };
  if (!pairs.length && tasks.before[later].includes(later - earlier)) pairs = hazards; // a false edge
  return pairs.length ? { kind: "conflict", cause: pairs[0].hazard, pairs } : null;
}

/** A path with the fewest edges, or null. */
function pathBetween(first, last) {
  const following = new Map([[last, last]]);
  for (const task of following.keys()) {
    if (following.has(first)) break;
    for (const other of before(task).reverse()) {
      if (other >= first && !following.has(other)) following.set(other, task);
    }
  }
  if (!following.has(first)) return null;
  const path = [first];
  while (path.at(-1) !== last) path.push(following.get(path.at(-1)));
  return path;
}

/** As `directReason`, with the `path`; or of the kind "path", "independent" or, with edges left out, "unknown". */
function reasonFor(earlier, later) {
  const direct = directReason(earlier, later);
  if (direct) return { ...direct, path: [earlier, later] };
  const path = pathBetween(earlier, later);
  return { kind: path ? "path" : data.everyEdge ? "independent" : "unknown", pairs: [], path: path ?? [] };
}
