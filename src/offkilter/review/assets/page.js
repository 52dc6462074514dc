"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const visible = (selector) => all(selector).filter((element) => element.offsetParent);

// Airflow keeps the reader's choice of light or dark here, and this page shares its origin.
function followTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "system";
}
if (location.protocol.startsWith("http")) {
  followTheme();
  addEventListener("storage", followTheme);
}

let toastTimer;
function say(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), 8000);
}

// The current incident is the one that keys act on.
let current;
function choose(item, { scroll = false } = {}) {
  current?.classList.remove("current");
  current = item;
  item?.classList.add("current");
  if (scroll) item.scrollIntoView({ block: "nearest" });
}
function step(by) {
  const items = visible("[data-item]");
  const next = items[items.indexOf(current) + by];
  if (next) choose(next, { scroll: true });
}
const chooseFirst = () => choose(visible("[data-item]").find((item) => item.dataset.verdict === "open") ?? visible("[data-item]")[0]);

const judged = [];
async function judge(button) {
  const bar = button.closest(".verdict");
  const item = bar.closest("[data-item]");
  const until = button.value === "mute" ? bar.querySelector("input") : null;
  if (bar.ariaBusy || (until && !until.reportValidity())) return;
  const undo = button.value === "undo";
  bar.ariaBusy = "true";
  // Moving on at once lets someone press the next key before this answer is back.
  choose(item);
  if (!undo) {
    judged.push(item);
    step(1);
  }
  try {
    const reply = await fetch(bar.dataset.address, {
      method: undo ? "DELETE" : "POST",
      headers: { "Content-Type": "application/json", "X-Requested-With": "offkilter" },
      body: undo ? null : JSON.stringify({ verdict: button.value, until: until?.value }),
    });
    const text = await reply.text();
    if (!reply.ok) throw new Error(text);
    const before = bar.dataset.verdict;
    bar.outerHTML = text;
    item.dataset.verdict = item.querySelector(".verdict").dataset.verdict;
    for (const count of all("[data-open]")) {
      count.dataset.open = Number(count.dataset.open) + (item.dataset.verdict === "open") - (before === "open");
      count.textContent = Number(count.dataset.open).toLocaleString("en");
    }
  } catch (error) {
    bar.ariaBusy = null;
    say(`Not saved. ${error.message}`);
  }
}

async function copyLink(link) {
  try {
    await navigator.clipboard.writeText(link.href);
    say("Link copied.");
  } catch {
    say(link.href); // a page served over plain HTTP has no clipboard
  }
}

addEventListener("click", (event) => {
  const item = event.target.closest("[data-item]");
  if (item) choose(item);
  const button = event.target.closest(".verdict button");
  if (button) judge(button);
  const link = event.target.closest("[data-copy]");
  if (link) {
    event.preventDefault();
    copyLink(link);
  }
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && event.target.matches(".verdict input")) return void judge(event.target.previousElementSibling);
  if (event.target.matches("input:not(.verdict input), select")) return;
  const key = event.key.toLowerCase();
  if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  else if (event.repeat) return; // a key held down must not judge the whole list
  else if (key === "z") judged.findLast((item) => item.dataset.verdict !== "open")?.querySelector("[data-key=u]")?.click();
  else if (current) all("[data-key]", current).find((control) => control.dataset.key === key)?.click();
});

// The report has no server, so it hides what does not match.
function filterInPage(form) {
  const view = form.closest(".view");
  const wanted = [...new FormData(form)];
  const rows = all("[data-customer]", view);
  for (const row of rows) {
    row.hidden = !wanted.every(([name, value]) => row.dataset[name].toLowerCase().includes(value.toLowerCase()));
  }
  for (const none of all("[data-none]", view)) none.hidden = rows.some((row) => !row.hidden);
  chooseFirst();
}
addEventListener("input", ({ target }) => {
  if (target.form?.matches("[data-in-page]")) filterInPage(target.form);
  else if (target.matches("[data-go]")) location.assign(target.value);
  else if (target.matches(".filters select")) target.form.submit();
});
addEventListener("submit", (event) => event.target.matches("[data-in-page]") && event.preventDefault());

function showView() {
  const tab = visible(".view")[0]?.dataset.tab;
  if (tab) for (const link of all("nav a")) link.ariaCurrent = link.dataset.tab === tab ? "page" : null;
  chooseFirst();
}
addEventListener("hashchange", showView);
addEventListener("load", showView);
focus(); // in Airflow's frame, keys would otherwise go to the page around it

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
  tip.style.left = `${Math.min(box.left + (box.width * x) / 100, innerWidth - tip.offsetWidth / 2 - 20)}px`;
  tip.style.top = `${Math.max(box.top - 4, tip.offsetHeight)}px`;
});
