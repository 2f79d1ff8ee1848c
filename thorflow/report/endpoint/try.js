const SURE = 0.5;
const MOST_ROWS = 200;
const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 5 });
const sureBoxes = (prediction) => (prediction.boxes ?? []).filter((box) => box.score >= SURE);

// Text goes in only as text nodes.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function table(rows) {
  const cells = (row) => row.map((cell) => element("td", "", cell));
  return element("div", "table", element("table", "", ...rows.map((row) => element("tr", "", ...cells(row)))));
}

function rowsOf(prediction) {
  if (prediction.top) return prediction.top.map((each) => [each.label, percent(each.probability)]);
  if (prediction.boxes) return sureBoxes(prediction).map((box) => [box.label, percent(box.score)]);
  if (prediction.labels) return prediction.labels.map((name) => [name, percent(prediction.probabilities[name])]);
  if ("value" in prediction) {
    const { value, low, high } = prediction;
    return [[number(value), low === null ? "" : `${number(low)} to ${number(high)}`]];
  }
  return [[JSON.stringify(prediction)]];
}

function outline({ label, score, box: [left, top, right, bottom] }, { width, height }) {
  const box = element("div", "box", element("span", "", `${label} ${percent(score)}`));
  box.style.inset = [top / height, 1 - right / width, 1 - bottom / height, left / width].map(percent).join(" ");
  return box;
}

function photo(file, prediction) {
  const image = Object.assign(new Image(), { src: URL.createObjectURL(file), alt: file.name });
  image.onload = () => URL.revokeObjectURL(image.src);
  const boxes = sureBoxes(prediction).map((box) => outline(box, prediction));
  const rows = rowsOf(prediction);
  const picture = element("div", "picture", image, ...boxes);
  return element("section", "", element("h2", "", file.name), picture, table(rows.length ? rows : [["Nothing found"]]));
}

async function ask(files) {
  if (!files.length) return;
  const body = new FormData();
  files.forEach((file) => body.append("file", file));
  const headers = byId("token") ? { Authorization: `Bearer ${byId("token").value}` } : {};
  byId("answers").replaceChildren();
  byId("error").textContent = "";
  byId("status").textContent = "Asking…";
  try {
    const { model, predictions, error } = await (await fetch("predict", { method: "POST", body, headers })).json();
    if (error) throw new Error(error);
    const cut = predictions.length > MOST_ROWS ? ` These are the first ${MOST_ROWS} of ${predictions.length}.` : "";
    byId("status").textContent = `${model} answered.${cut}`;
    if ("image" in predictions[0]) {
      byId("answers").append(...predictions.map((each, at) => photo(files[at], each)));
    } else {
      byId("answers").append(table(predictions.slice(0, MOST_ROWS).map((each) => [each.row ?? each.input, ...rowsOf(each)[0]])));
    }
  } catch (error) {
    byId("status").textContent = "";
    byId("error").textContent = error.message;
  }
}

byId("files").onchange = (event) => {
  ask([...event.target.files]);
  event.target.value = "";
};
document.ondragover = (event) => {
  event.preventDefault();
  byId("drop").classList.add("over");
};
document.ondragleave = () => byId("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  document.ondragleave();
  ask([...event.dataTransfer.files]);
};
