// The theme searches in a Worker. This one starts from disk too, and takes every query as plain words.
"use strict";

// Browsers refuse to start a Worker from disk, so there its script runs in a hidden frame.
class FrameWorker extends EventTarget {
  constructor(url) {
    super();
    const scope = document.head.appendChild(document.createElement("iframe")).contentWindow;
    scope.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
    const script = Object.assign(scope.document.createElement("script"), { src: new URL(url, location) });
    this.loaded = new Promise((resolve) => script.addEventListener("load", () => resolve(scope)));
    scope.document.head.append(script);
  }

  postMessage(data) {
    this.loaded.then((scope) => scope.dispatchEvent(new MessageEvent("message", { data })));
  }
}

// The search would take "--seed" to mean "not seed", and "file.py:" to name a field.
window.Worker = class extends (location.protocol === "file:" ? FrameWorker : Worker) {
  postMessage({ type, data }) {
    super.postMessage({ type, data: typeof data === "string" ? data.replace(/[-+:^~]/g, " ") : data });
  }
};
