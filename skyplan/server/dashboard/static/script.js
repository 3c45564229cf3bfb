// The dashboard's only script.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  // A choice that agrees with the system is not kept, so the pages follow the system again.
  if (theme === system) localStorage.removeItem("theme");
  else localStorage.theme = theme;
}

document.addEventListener("click", (event) => {
  if (event.target.closest("[data-switch-theme]")) switchTheme();
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A log. Its text is only ever put into text nodes.

const MOST_LOG_CHARACTERS = 600_000;
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*(?:[@-~]|$)|\][^\x07\x1b]*(?:\x07|\x1b\\|$)|[ -/]*[0-~]?)/g;
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;

// A progress bar draws over its line, so only what follows the last carriage return counts.
const lastDrawn = (line) => line.slice(line.replace(/\r+$/, "").lastIndexOf("\r") + 1);
const plain = (line) => lastDrawn(line).replace(ESCAPES, "").replace(/\r/g, "").replace(CONTROLS, "\ufffd");

function follow(holder) {
  const [view, note] = holder.children;
  const lastLine = view.appendChild(new Text());
  let source, position = "", unfinished = "", hasEnded = false;

  function add(text) {
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
    const lines = (unfinished + text).split("\n");
    unfinished = lastDrawn(lines.pop()).slice(-MOST_LOG_CHARACTERS);
    if (lines.length) lastLine.before(lines.map(plain).join("\n") + "\n");
    lastLine.data = plain(unfinished);
    let size = [...view.childNodes].reduce((sum, node) => sum + node.length, 0);
    while (size > MOST_LOG_CHARACTERS && view.childNodes.length > 2) size -= view.removeChild(view.firstChild).length;
    if (isAtEnd) view.scrollTop = view.scrollHeight;
  }

  const say = (text) => note.textContent !== text && (note.textContent = text);
  const handlers = {
    text: add,
    note: (text) => say(text || "Following. New lines appear here."),
    reset(text) {
      view.replaceChildren(lastLine);
      unfinished = "";
      add(text);
    },
    end(text) {
      hasEnded = true;
      source.close();
      say(text || "This is the end of the log.");
    },
  };

  // It is called at each refresh. A hidden tab holds no connection.
  return (isNews) => {
    if (isNews) hasEnded = false;
    if (document.hidden || !holder.isConnected) return source?.close();
    if (hasEnded || (source && source.readyState !== EventSource.CLOSED)) return;
    const url = new URL(holder.dataset.events, location);
    url.searchParams.set("after", position);
    source = new EventSource(url);
    for (const [kind, handle] of Object.entries(handlers)) {
      source.addEventListener(kind, (event) => {
        position = event.lastEventId || position;
        handle(JSON.parse(event.data));
      });
    }
  };
}

// Parts that a runner has to fetch, and pages that keep themselves up to date.

const REFRESH_MILLISECONDS = 3000;
const logs = new Map();
let logStage;

async function load(url, headers) {
  const reply = await fetch(url, { headers, redirect: "error" });
  if (!reply.ok) throw new Error(reply.statusText);
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

async function fill(holder) {
  holder.dataset.asked = "";
  try {
    holder.replaceChildren(...(await load(holder.dataset.load)).body.childNodes);
    holder.removeAttribute("aria-busy");
  } catch {
    holder.firstElementChild.textContent = "This could not be loaded. Reload the page to try again.";
  }
}

function startParts() {
  document.querySelectorAll("[data-load]:not([data-asked])").forEach(fill);
  for (const holder of document.querySelectorAll("[data-events]")) if (!logs.has(holder)) logs.set(holder, follow(holder));
  // A log that has ended goes on when its job is run again.
  const stage = document.querySelector("[data-stage]")?.dataset.stage;
  logs.forEach((connect) => connect(stage !== logStage));
  logStage = stage;
}

// Changes only what differs, which keeps the focus, the selection and what has been typed. Rows are matched by their
// ids, so that a button never comes to stand for another row.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const left = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const isSame = (node) => node?.nodeName === child.nodeName && node.id === child.id;
    const at = child.id ? left.findIndex(isSame) : isSame(left[0]) ? 0 : -1;
    if (at < 0) {
      old.insertBefore(child, left[0] ?? null);
    } else {
      left.splice(0, at).forEach((node) => node.remove());
      update(left.shift(), child);
    }
  }
  left.forEach((node) => node.remove());
}

let notBefore = 0;

async function refresh() {
  if (document.hidden) return startParts();
  if (performance.now() < notBefore) return;
  notBefore = Infinity;
  const fresh = await load(location.href, { "Skyplan-Refresh": "1" }).catch(() => null);
  // A page whose login has ended must not use up what the server allows a stranger.
  notBefore = fresh ? 0 : performance.now() + 5 * REFRESH_MILLISECONDS;
  document.getElementById("offline").hidden = fresh !== null;
  if (!fresh) return;
  for (const part of ["main", ".side nav"]) update(document.querySelector(part), fresh.querySelector(part));
  startParts();
}

document.addEventListener("DOMContentLoaded", () => {
  startParts();
  // On a phone the navigation is one row that scrolls.
  const current = document.querySelector(".side [aria-current]");
  if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 2;
  if (!document.querySelector("[data-live]")) return;
  setInterval(refresh, REFRESH_MILLISECONDS);
  document.addEventListener("visibilitychange", refresh);
});
