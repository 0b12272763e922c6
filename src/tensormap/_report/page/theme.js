// The theme that the reader last chose, applied before the first paint. A browser may refuse storage
// to a file, and then the choice lasts until the page is closed.
try {
  const chosen = localStorage.getItem("tensormap-theme");
  if (chosen) document.documentElement.style.colorScheme = chosen;
} catch {}
