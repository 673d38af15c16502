// How the page's parts hear of changes:
//   forecast  one was issued        streams  one was added, changed or removed
//   model     another is active     connected  the socket is open again, and anything may have been missed

const bus = new EventTarget();

export const tell = (topic, detail) => bus.dispatchEvent(new CustomEvent(topic, { detail }));

export function hear(topics, listener) {
  for (const topic of topics.split(" ")) bus.addEventListener(topic, (event) => listener(event.detail));
}
