// The search box. "3-12" finds two tasks. Any other query is words that must all match: a task's number,
// or a part of its name, its status, its file and line, or its exception.

const RESULTS_LISTED = 8;

/** The selections that match, with a task whose very number was asked for first. */
function search(query) {
  const pair = query.match(/^#?(\d+)\s*(?:-|–|,|->|→)\s*#?(\d+)$/)?.slice(1).map(Number);
  if (pair) return pair.every((task) => task < taskCount) ? [ascending(pair)] : [];
  let [found, numbered] = [allTasks, []];
  for (const word of query.toLowerCase().split(/\s+/)) {
    const has = (text) => text.toLowerCase().includes(word);
    const own = /^#?\d+$/.test(word) ? Number(word.replace("#", "")) : -1;
    const names = data.names.map(has);
    const statuses = data.statuses.map((status) => word.length > 2 && status.startsWith(word));
    // A bare word would match most paths, so a place needs its colon or its dot.
    const sources = data.sources.map((source) => /[:.]/.test(word) && (/:\d+$/.test(word) ? source.toLowerCase().endsWith(word) : has(source)));
    const raised = (task) => own < 0 && task in tasks.failure && has(tasks.failure[task].text);
    found = found.filter((task) => task === own || names[tasks.name[task]] || statuses[tasks.status[task]] || sources[tasks.source[task]] || raised(task));
    numbered.push(own);
  }
  numbered = numbered.filter((task) => found.includes(task));
  return [...new Set([...numbered, ...found])].map((task) => [task]);
}

function startSearch(select) {
  const [input, popup, tally, list] = ["find", "found", "found-count", "found-list"].map(byId);
  let [results, at] = [[], -1];

  function show() {
    const first = Math.max(at, 0) - (Math.max(at, 0) % RESULTS_LISTED);
    const rows = results.slice(first, first + RESULTS_LISTED).map((chosen, i) => {
      const attributes = { class: "row", role: "option", "aria-selected": first + i === at };
      const row = element("div", attributes, chosen.map((task, k) => [k > 0 && note("and"), titleOf(task)]));
      row.onpointerdown = (event) => {
        event.preventDefault(); // the box keeps the focus
        choose(first + i);
      };
      return row;
    });
    list.replaceChildren(...rows);
    const total = results.length === 1 ? "1 match" : `${number(results.length)} matches`;
    tally.textContent = !results.length ? "No such task" : at < 0 ? total : `${number(at + 1)} of ${total}`;
    popup.hidden = !input.value.trim();
    input.ariaExpanded = !popup.hidden;
  }

  function choose(index) {
    if (results.length) select(results[(at = (index + results.length) % results.length)]);
    show();
  }

  const close = () => ([popup.hidden, input.ariaExpanded] = [true, false]);
  input.oninput = () => {
    [results, at] = [input.value.trim() ? search(input.value.trim()) : [], -1];
    show();
  };
  input.onfocus = show;
  input.onblur = close;
  const [next, previous] = [() => choose(at + 1), () => choose(Math.max(at, 0) - 1)];
  onKeys(input, { Enter: next, ArrowDown: next, "Shift+Enter": previous, ArrowUp: previous, Escape: close });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    input.select();
  });
}
