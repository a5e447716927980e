"use strict";

// After a decision, the next paper accepts none until decision keys and clicks have paused for this long.
const DECISION_DELAY_MS = 1000;
const DRAFT_KEY_PREFIX = "note:";

// A shortcut clicks the element whose data-key matches. event.code is independent of the keyboard layout.
function handleShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.shiftKey || event.repeat) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const key = event.code.replace(/^(Key|Digit|Numpad)/, "").toLowerCase();
  const target = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (target) {
    event.preventDefault();
    target.click();
  }
}

// Blocks a second submission of `form`, and, if `isDelayed`, one that was meant for the previous paper.
function debounceSubmissions(form, isDelayed) {
  let timer;
  function unlockForm() {
    form.removeAttribute("aria-busy");
  }
  function lockForm(timeoutMs) {
    form.setAttribute("aria-busy", "true");
    clearTimeout(timer);
    timer = setTimeout(unlockForm, timeoutMs);
  }
  form.addEventListener("submit", (event) => {
    if (form.hasAttribute("aria-busy")) event.preventDefault();
    lockForm(DECISION_DELAY_MS);
  });
  if (isDelayed) lockForm(DECISION_DELAY_MS);
}

// Keeps the note in this tab until it is recorded, so that it outlasts a reload or an expired login.
function persistDraft(form) {
  const key = DRAFT_KEY_PREFIX + form.dataset.draft;
  const input = form.elements.note;
  input.value = sessionStorage.getItem(key) ?? input.value;
  input.addEventListener("input", () => sessionStorage.setItem(key, input.value));
}

const decisionForm = document.querySelector(".decision-form");
const recordedNotice = document.getElementById("recorded");
if (decisionForm) debounceSubmissions(decisionForm, recordedNotice !== null);
document.addEventListener("keydown", handleShortcut);
document.getElementById("filters")?.addEventListener("change", (event) => event.currentTarget.requestSubmit());
if (recordedNotice) sessionStorage.removeItem(DRAFT_KEY_PREFIX + recordedNotice.dataset.draft);
if (decisionForm) persistDraft(decisionForm);
