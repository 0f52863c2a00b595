/** Scheduling previews: one request at a time, so that responses cannot arrive out of order. */

export class PreviewScheduler {
  #render;
  #controller = new AbortController();
  #isOutdated = false;
  #task = null;

  /** `render(signal)` requests and displays a preview of the current state. It must not throw. */
  constructor(render) {
    this.#render = render;
  }

  /** Changes that arrive during a request are coalesced into one further request. */
  schedule() {
    this.#isOutdated = true;
    this.#task ??= this.#renderUntilCurrent();
  }

  /** Abort the request in progress, whose result must not be displayed. */
  cancel() {
    this.#isOutdated = false;
    this.#controller.abort();
    this.#controller = new AbortController();
  }

  async waitUntilIdle() {
    while (this.#task) await this.#task;
  }

  async #renderUntilCurrent() {
    while (this.#isOutdated) {
      this.#isOutdated = false;
      await this.#render(this.#controller.signal);
    }
    this.#task = null;
  }
}
