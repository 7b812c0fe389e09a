"use strict";
const element = (id) => document.getElementById(id);
const { thresholds, hits, alarms, costs } = JSON.parse(element("counts").textContent);
const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");

function update() {
  const away = thresholds.map((threshold) => Math.abs(threshold - element("threshold").valueAsNumber));
  const at = away.indexOf(Math.min(...away));
  const totals = [alarms[0], hits[0]];
  const table = [totals[0] - alarms[at], alarms[at], totals[1] - hits[at], hits[at]];
  const prices = [costs[0][0], +element("alarm-cost").value, +element("miss-cost").value, costs[1][1]];
  const paid = table.reduce((sum, weight, cell) => sum + weight * prices[cell], 0);

  document.querySelectorAll(".confusion tbody td").forEach((cell, place) => {
    cell.textContent = table[place].toLocaleString("en", { maximumFractionDigits: table[place] < 1000 ? 2 : 0 });
    cell.style.setProperty("--share", table[place] / totals[place >> 1]);
  });
  element("chosen").textContent = Number(thresholds[at].toPrecision(thresholds[at] > 0.99 ? 6 : 3));
  element("flagged").textContent = percent(hits[at] + alarms[at], totals[0] + totals[1]);
  element("precision").textContent = percent(hits[at], hits[at] + alarms[at]);
  element("recall").textContent = percent(hits[at], totals[1]);
  element("cost").textContent = (paid / (totals[0] + totals[1])).toFixed(4);
}

document.addEventListener("input", update);
update();
