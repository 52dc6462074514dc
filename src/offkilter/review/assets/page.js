"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const visible = (selector) => all(selector).filter((element) => element.offsetParent);

// Airflow keeps the reader's choice of light or dark here, and this page shares its origin.
function followTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "system";
}

let toastTimer;
function say(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), 8000);
}

// The current incident is the one that keys act on. It follows the focus, and the focus follows it.
let current;
let movedByVerdict = false;
function choose(item) {
  current?.classList.remove("current");
  current = item;
  movedByVerdict = false;
  item?.classList.add("current");
}
function goTo(item) {
  choose(item);
  item.focus({ preventScroll: true });
  item.scrollIntoView({ block: "nearest" });
}
function step(by) {
  const items = visible("[data-item]");
  if (current) goTo(items[items.indexOf(current) + by] ?? current);
}
function inSight(item) {
  const { top, bottom } = item.getBoundingClientRect();
  return bottom > 60 && top < innerHeight - 60;
}
const chooseFirst = () => choose(visible("[data-item]").find((item) => item.dataset.verdict === "open") ?? visible("[data-item]")[0]);
addEventListener("focusin", ({ target }) => {
  const item = target.closest?.("[data-item]");
  if (item) choose(item);
});

// Verdicts. Each write names the verdict that it replaces, and one incident's writes are sent in order.
const VERDICT_KEYS = { r: "real", f: "false_alarm", n: "new_normal", m: "mute" };
const PATIENCE_MS = 60_000;
const saving = new Map(); // for each incident, its last write that is not answered yet
let given = []; // the verdicts that Z can take back
let writes = 0;
const barOf = (item) => item.querySelector(".verdict");
const isOpen = (item) => (saving.has(item) ? saving.get(item).undo : item.dataset.verdict === "open");

function judge(item, verdict, { moveOn }) {
  const until = verdict === "mute" ? barOf(item).querySelector("input") : undefined;
  if (!isOpen(item)) return say("This incident has a verdict. Press U to undo it first.");
  if (verdict === "mute" && !until?.reportValidity()) return;
  given.push({ item, action: write(item, "", { verdict, until: until?.value }) });
  if (!moveOn) return;
  // Moving on at once lets someone press the next key before this answer is back.
  choose(item);
  step(1);
  movedByVerdict = true;
}

function undo(item, action = saving.get(item)?.action ?? barOf(item).dataset.action) {
  if (saving.get(item)?.undo || action === "") return;
  given = given.filter((each) => each.item !== item);
  write(item, action);
}

function undoLast() {
  const last = given.pop();
  if (!last) return say("You have given no verdict on this page that could be undone.");
  goTo(last.item);
  undo(last.item, last.action);
}

// Gives the action of the verdict that is current afterwards, or null if nothing was saved.
function write(item, replaces, judgement) {
  const before = saving.get(item)?.action;
  const action = (async () => {
    const [, replaced] = await Promise.all([before, replaces]);
    const saved = replaced !== null && (await send(item, replaced, judgement));
    if (saving.get(item).action === action) saving.delete(item);
    if (saved || replaced === null) showProgress(item);
    if (saved && item.dataset.refresh) refresh(item.dataset.refresh);
    barOf(item).ariaBusy = saving.has(item) ? "true" : null;
    return saved ? barOf(item).dataset.action : null;
  })();
  writes += 1;
  saving.set(item, { action, undo: !judgement });
  barOf(item).ariaBusy = "true";
  showProgress(item);
  return action;
}

function showProgress(item, text = saving.has(item) ? "Saving…" : "") {
  item.querySelector(".progress").textContent = text;
}

async function send(item, replaces, judgement) {
  try {
    const reply = await fetch(`${barOf(item).dataset.address}?${new URLSearchParams({ replaces })}`, {
      method: judgement ? "POST" : "DELETE",
      headers: { "Content-Type": "application/json", "X-Requested-With": "offkilter" },
      body: JSON.stringify(judgement),
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const text = await reply.text();
    const bar = parse(text).querySelector(".verdict");
    if (!bar) throw new Error(reply.headers.get("Content-Type")?.startsWith("text/plain") ? text : `The server answered ${reply.status}.`);
    replace(barOf(item), bar);
    if (!reply.ok) throw new Error(bar.querySelector(".progress").textContent);
    return true;
  } catch (error) {
    const text = `Not saved. ${error.name === "Error" ? error.message : "The server did not answer."}`;
    say(text);
    showProgress(item, text);
    if (movedByVerdict) goTo(item);
    return false;
  }
}

const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function replace(old, fresh) {
  const item = old.closest("[data-item]");
  const hadFocus = old.contains(document.activeElement);
  if (old.open) fresh.open = true;
  old.replaceWith(fresh);
  labelCells(fresh);
  if (!item) return;
  item.dataset.verdict = fresh.dataset.verdict;
  if (hadFocus) item.focus({ preventScroll: true });
  const change = (fresh.dataset.verdict === "open") - (old.dataset.verdict === "open");
  for (const count of all("[data-open]")) {
    count.dataset.open = Number(count.dataset.open) + change;
    count.textContent = Number(count.dataset.open).toLocaleString("en");
  }
}

// A verdict can change other parts of the page: the members of a fleet incident, and the log.
async function refresh(address) {
  while (saving.size) await allSaved();
  const writesBefore = writes;
  const page = parse(await fetch(address).then((reply) => reply.text(), () => ""));
  if (writes !== writesBefore) return refresh(address);
  const fresh = new Map(all("[data-live]", page).map((part) => [part.dataset.live, part]));
  for (const old of all("[data-live]")) {
    const part = fresh.get(old.dataset.live);
    // An unchanged row of buttons may hold a date that someone has typed.
    if (part && !(old.matches(".verdict") && old.dataset.state === part.dataset.state)) replace(old, part);
  }
}

async function allSaved() {
  const actions = await Promise.all([...saving.values()].map((each) => each.action));
  return !actions.includes(null) && (!saving.size || allSaved());
}

// Leaving waits for the answers, and a verdict that was not saved keeps the reader here.
async function leave(go) {
  if (await allSaved()) go();
}
addEventListener("beforeunload", (event) => saving.size && event.preventDefault());

async function copyLink(link) {
  try {
    await navigator.clipboard.writeText(link.href);
    say("Link copied.");
  } catch {
    say(link.href); // a page served over plain HTTP has no clipboard
  }
}

// The second click of a double click lands on whatever the first one put there.
let lastClick;
function isSecondClick(event) {
  const near = lastClick && Math.hypot(event.clientX - lastClick.clientX, event.clientY - lastClick.clientY) < 5;
  const second = event.detail > 1 || (event.detail === 1 && near && event.timeStamp - lastClick.timeStamp < 700);
  lastClick = event;
  return second;
}

addEventListener("click", (event) => {
  const button = event.target.closest(".verdict button");
  if (button && !isSecondClick(event)) {
    const item = button.closest("[data-item]");
    if (button.value === "undo") undo(item);
    else judge(item, button.value, { moveOn: !event.detail }); // nothing may move under a pointer
  }
  const link = event.target.closest("a");
  if (link?.matches("[data-copy]")) {
    event.preventDefault();
    copyLink(link);
  } else if (link && saving.size && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    leave(() => link.click());
  }
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !current) return;
  let key = event.key.toLowerCase();
  if (key === "escape") return goTo(current);
  if (event.target.matches(".verdict input") && ["m", "enter"].includes(key)) key = "m";
  else if (event.target.matches("input, select")) return;
  if (key === "j" || key === "k") return step(key === "j" ? 1 : -1);
  if (event.repeat) return; // a key held down must not judge the whole list
  if (key === "o") return current.querySelector("[data-key=o]")?.click();
  if (!barOf(current)?.dataset.address) return;
  if (key === "z") return undoLast();
  if (key !== "u" && !VERDICT_KEYS[key]) return;
  event.preventDefault();
  if (!inSight(current)) goTo(current); // nothing is judged unseen
  else if (key === "u") undo(current);
  else judge(current, VERDICT_KEYS[key], { moveOn: true });
});

// The report has no server, so it hides what does not match. It folds text as the server's filters do.
function filterInPage(form) {
  const view = form.closest(".view");
  const plain = JSON.parse(form.dataset.inPage);
  const fold = (text) => text.normalize("NFKD").replace(/\p{Mn}/gu, "").toLowerCase().replace(/[^ -~]/g, (letter) => plain[letter] ?? letter);
  const wanted = [...new FormData(form)].map(([name, value]) => [name, fold(value.trim())]).filter(([, value]) => value);
  const fits = (name, text, value) => (name === "customer" ? text.includes(value) : text === value);
  const shown = new Set(); // an incident has a row for each of its days
  for (const row of all("[data-customer]", view)) {
    const id = row.dataset.id ?? row;
    const matches = wanted.length ? wanted.every(([name, value]) => fits(name, fold(row.dataset[name]), value)) : !("foundOnly" in row.dataset);
    row.hidden = !matches || shown.has(id);
    if (matches) shown.add(id);
  }
  for (const none of all("[data-none]", view)) none.hidden = shown.size > 0;
  for (const note of all("[data-unfiltered]", view)) note.hidden = wanted.length > 0;
  chooseFirst();
}

// Someone who filters by keyboard may still be typing when the next page comes. There, the field has the focus again.
const TYPING_PAUSE_MS = 600;
let byPointer = false;
let filterTimer;
addEventListener("pointerdown", () => (byPointer = true));
addEventListener("keydown", () => (byPointer = false));
function filterOnServer(go) {
  const field = byPointer ? null : document.activeElement.closest("input, select");
  const navigate = () => {
    sessionStorage.setItem("offkilter-field", field?.ariaLabel ?? "");
    go();
  };
  clearTimeout(filterTimer);
  filterTimer = setTimeout(() => leave(navigate), field?.matches("select") ? TYPING_PAUSE_MS : 0);
}
addEventListener("input", ({ target }) => {
  if (target.form?.matches("[data-in-page]")) filterInPage(target.form);
  else if (target.matches("[data-go]")) filterOnServer(() => location.assign(target.value));
  else if (target.matches(".filters select")) filterOnServer(() => target.form.submit());
});
addEventListener("submit", (event) => {
  event.preventDefault();
  if (!event.target.matches("[data-in-page]")) filterOnServer(() => event.target.submit());
});

function showView() {
  const tab = visible(".view")[0]?.dataset.tab;
  if (tab) for (const link of all("nav a")) link.ariaCurrent = link.dataset.tab === tab ? "page" : null;
  if (!current?.offsetParent) chooseFirst();
}
showView();
addEventListener("hashchange", showView);
addEventListener("load", showView);
focus(); // in Airflow's frame, keys would otherwise go to the page around it
if (location.protocol.startsWith("http")) {
  followTheme();
  addEventListener("storage", followTheme);
  const label = sessionStorage.getItem("offkilter-field");
  sessionStorage.removeItem("offkilter-field");
  all("[data-go], .filters *").find((field) => label && field.ariaLabel === label)?.focus();
}

// On a narrow screen, the style sheet shows a column's heading in each of its cells.
function labelCells(within) {
  for (const table of all("table:not(.plain, .matrix, .figures):has(thead)", within)) {
    const headings = all("th", table).map((heading) => heading.textContent);
    for (const cell of all("td", table)) cell.dataset.label = headings[cell.cellIndex];
  }
}
labelCells(document);

// Where a chart's labels would touch, only every second or third is shown, the last among them.
const charts = new ResizeObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.contentRect.width)) {
    const labels = all("text.x", target).reverse();
    for (const label of labels) label.classList.remove("crowded");
    const boxes = labels.map((label) => label.getBoundingClientRect());
    let every = 1;
    while (boxes.slice(every).some((box, index) => box.right + 6 > boxes[index].left)) every += 1;
    labels.forEach((label, index) => label.classList.toggle("crowded", index % every > 0));
  }
});
for (const chart of all(".chart")) charts.observe(chart);

addEventListener("pointermove", (event) => {
  const tip = document.getElementById("tip");
  const chart = event.target.closest?.("[data-tips]");
  if (chart) chart.tips ??= JSON.parse(chart.dataset.tips);
  tip.hidden = !chart?.tips.length;
  if (tip.hidden) return;
  const box = chart.getBoundingClientRect();
  const pointer = (100 * (event.clientX - box.left)) / box.width;
  const [x, text] = chart.tips.reduce((a, b) => (Math.abs(b[0] - pointer) < Math.abs(a[0] - pointer) ? b : a));
  for (const end of ["x1", "x2"]) chart.querySelector(".pointer").setAttribute(end, `${x}%`);
  tip.textContent = text;
  tip.style.left = `${Math.max(tip.offsetWidth / 2, Math.min(box.left + (box.width * x) / 100, innerWidth - tip.offsetWidth / 2 - 20))}px`;
  tip.style.top = `${Math.max(box.top - 4, tip.offsetHeight)}px`;
});
