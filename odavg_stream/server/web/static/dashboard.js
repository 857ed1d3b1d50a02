// Keeps each page up to date, and sends its actions to the API.
import { ChartCursor } from "./charts.js";

const REFRESH_MILLISECONDS = 5000;
const TOAST_MILLISECONDS = 6000;
const FOCUSABLE = "a, button, .plot";
const charts = document.getElementById("charts");
const cursor = charts && new ChartCursor(charts, fetchJson, handleSelection);
let refreshCount = 0;
let toastTimer;

function showToast(text, isError = false) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.classList.toggle("is-error", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MILLISECONDS);
}

async function sendRequest(path, options) {
  // The page's own URL may hold credentials, which fetch refuses.
  const response = await fetch(location.origin + path, options).catch(() => {
    throw new Error("the server does not answer");
  });
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    throw new Error(body.detail ?? `the server returned status ${response.status}`);
  }
  return response;
}

async function fetchJson(path) {
  return (await sendRequest(path)).json();
}

/** Replace a region's content. The keyboard focus moves to the same control in the new content. */
function replaceRegion(region, replacement) {
  if (region.innerHTML === replacement.innerHTML) return;
  const getIdentity = (control) => control.getAttribute("href") ?? control.dataset.body ?? control.ariaLabel ?? control.dataset.url;
  const focused = document.activeElement;
  const index = [...region.querySelectorAll(FOCUSABLE)].indexOf(focused);
  region.replaceChildren(...replacement.childNodes);
  if (index < 0) return;
  const controls = [...region.querySelectorAll(FOCUSABLE)];
  const same = controls.find((control) => getIdentity(control) === getIdentity(focused));
  (same ?? controls[index])?.focus({ preventScroll: true });
}

async function refreshPage() {
  const number = ++refreshCount; // only the latest of overlapping refreshes is shown
  const banner = document.getElementById("offline");
  try {
    const html = await (await sendRequest(location.pathname + location.search)).text();
    if (number !== refreshCount || cursor?.isSelecting) return;
    const page = new DOMParser().parseFromString(html, "text/html");
    document.title = page.title;
    for (const region of document.querySelectorAll("[data-live]")) {
      replaceRegion(region, page.getElementById(region.id));
    }
    cursor?.reloadValues();
    banner.hidden = true;
  } catch (error) {
    banner.textContent = `This page is out of date: ${error.message}`;
    banner.hidden = false;
  }
}

/** Put `parameters` in the page's URL, removing those that are undefined, and refresh it. */
function updateUrl(parameters, method) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(parameters)) {
    if (value === undefined) query.delete(name);
    else query.set(name, value);
  }
  history[method](null, "", `?${query}`);
  return refreshPage();
}

/** Put a selected time in the form for a missed incident if that is open, and else zoom to it. */
function handleSelection(start, end) {
  const form = document.getElementById("missed-form");
  if (!form || form.hidden) return updateUrl({ start, end }, "pushState");
  form.elements.start.value = start;
  form.elements.end.value = end;
  markMissedTime();
  form.querySelector("button").focus({ preventScroll: true });
}

/** Shade the time that the form for a missed incident holds. */
function markMissedTime() {
  const form = document.getElementById("missed-form");
  const span = charts.firstElementChild.dataset;
  const shares = ["start", "end"].map((name) => (form.elements[name].valueAsNumber / 1000 - span.start) / (span.end - span.start));
  charts.classList.toggle("has-report", !form.hidden && shares[0] < shares[1]);
  charts.style.setProperty("--report-from", Math.max(shares[0], 0));
  charts.style.setProperty("--report-to", Math.min(shares[1], 1));
}

function showMissedForm(isShown) {
  document.getElementById("select-missed").ariaPressed = String(isShown);
  document.getElementById("missed-form").hidden = !isShown;
  document.getElementById("missed-form").reset();
  markMissedTime();
}

async function runAction(control, { url, message, method = "POST" }, body) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await sendRequest(url, { method, body, headers: { "Content-Type": "application/json" } });
    showToast(message);
    if (control.form?.id === "missed-form") {
      showMissedForm(false);
      document.getElementById("select-missed").focus({ preventScroll: true });
    }
  } catch (error) {
    showToast(error.message, true);
  }
  control.ariaBusy = null;
  await refreshPage();
}

function readForm(form) {
  const parsers = {
    list: (text) => [text],
    labels: (text) => Object.fromEntries(text.split(/,(?=[^,]+=)/).map((pair) => pair.split(/=(.*)/s, 2).map((part) => part.trim()))),
  };
  const fields = [...form.elements].filter((f) => f.name && (f.value || "required" in f.dataset));
  return Object.fromEntries(fields.map((f) => [f.name, parsers[f.dataset.type]?.(f.value) ?? f.value]));
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("button[data-url]")) runAction(target, target.dataset, target.dataset.body);
  if (target.id === "select-missed") showMissedForm(target.ariaPressed !== "true");
});
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.url) return;
  event.preventDefault();
  runAction(form.querySelector("button"), form.dataset, JSON.stringify(readForm(form)));
});
document.addEventListener("change", ({ target }) => {
  if (target.form?.id === "missed-form") markMissedTime();
  if (!target.form?.matches("[data-preview]")) return;
  if (target.name === "source") location.search = new URLSearchParams({ source: target.value });
  else updateUrl(readForm(target.form), "replaceState");
});
window.addEventListener("popstate", refreshPage);
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());

while (true) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
  if (!document.hidden) await refreshPage();
}
