// Swaps in a new rendering every few seconds. If there is none, the last one stays, marked as old.
async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh = null;
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
      fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    } catch {
      // The notice below says so.
    }
    if (fresh) document.querySelector("main").replaceWith(fresh);
    document.getElementById("lost").hidden = Boolean(fresh);
  }
  setTimeout(refresh, 3000);
}
setTimeout(refresh, 3000);
