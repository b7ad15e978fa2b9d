// Keeps the page up to date by changing only what differs, so scroll position and focus stay.
"use strict";

const PAUSE = 5000;
const PATIENCE = 25000;
const banner = document.getElementById("lost");
let updatedAt = new Date();
let timer;
let request;

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("form") && old.contains(document.activeElement)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// A child with a key stays the same element, wherever others come and go.
function morphChildren(old, fresh) {
  const keyOf = (node) => node.dataset?.key;
  const wanted = new Set([...fresh.children].map(keyOf));
  for (const child of [...old.children]) {
    if (keyOf(child) && !wanted.has(keyOf(child))) child.remove();
  }
  let next = old.firstChild;
  const dropNext = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  for (const child of [...fresh.childNodes]) {
    while (next && keyOf(child) && !keyOf(next)) dropNext();
    if (next && keyOf(next) === keyOf(child)) {
      const kept = next;
      next = next.nextSibling;
      morph(kept, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) dropNext();
}

function say(trouble) {
  const text = trouble && `${trouble} This is how things were at ${updatedAt.toLocaleString()}.`;
  if (banner.textContent !== text) banner.textContent = text;
  document.body.classList.toggle("lost", Boolean(trouble));
}

async function update() {
  const began = performance.now();
  const own = (request = new AbortController());
  const deadline = setTimeout(() => own.abort(), PATIENCE);
  const doubt = setTimeout(() => banner.textContent || say("Waiting for the server."), PAUSE);
  try {
    const answer = await fetch(location.href, { signal: own.signal, headers: { accept: "*/*" } });
    if (answer.status === 401) return location.reload();
    const text = await answer.text();
    if (answer.ok) {
      const page = new DOMParser().parseFromString(text, "text/html");
      morph(document.querySelector("main"), page.querySelector("main"));
      updatedAt = new Date();
      say("");
    } else {
      const isOurs = answer.headers.get("content-type")?.startsWith("text/plain");
      say(`Not updating. ${isOurs ? text.trim() : `The server answers ${answer.status}.`}`);
    }
  } catch {
    if (own === request) say("Lost the server. Still trying.");
  } finally {
    clearTimeout(deadline);
    clearTimeout(doubt);
  }
  // A page that is slow to make is asked for less often.
  const pause = Math.min(Math.max(PAUSE, 20 * (performance.now() - began)), 12 * PAUSE);
  if (own === request) timer = setTimeout(update, pause);
}

document.addEventListener("visibilitychange", () => {
  clearTimeout(timer);
  request?.abort();
  request = undefined;
  if (!document.hidden) update();
});
if (!document.hidden) timer = setTimeout(update, PAUSE);
