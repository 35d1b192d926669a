// Everything from the graph goes into the page as text, never as markup.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** For a `dl`. Each row is a label, a value and perhaps a tone. */
export function terms(rows) {
  return rows.flatMap(([label, value, tone = ""]) => [element("dt", "", label), element("dd", tone, value)]);
}

export function setBadge(badge, text, tone) {
  Object.assign(badge, { textContent: text, className: `badge ${tone}`, hidden: false });
}

export function setCaption(parent, ...lines) {
  const texts = lines.map((parts) => parts.filter(Boolean).join(" · "));
  parent.querySelector(".caption").textContent = texts.filter(Boolean).join("\n");
}

export function showPicture(parent, url) {
  const image = parent.querySelector("img");
  Object.assign(image, { src: url, hidden: false });
  parent.querySelector(".screen p").hidden = true;
}

export function showNotice(parent, text) {
  parent.querySelector("img").hidden = true;
  Object.assign(parent.querySelector(".screen p"), { textContent: text, hidden: false });
}
