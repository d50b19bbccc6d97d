// Addresses of pages, and calls to the server.

/** @typedef {Record<string, string | number | undefined>} Values */

/** @param {Values} params */
const query = params =>
  new URLSearchParams(
    Object.entries(params).flatMap(([name, value]) => (value === undefined || value === '' ? [] : [[name, String(value)]])),
  ).toString();

/**
 * The page and its parameters, which live in the address so that it can be kept and shared.
 * @returns {{name: string, params: Params}}
 */
export function route() {
  const [, name, rest] = location.hash.match(/^#?\/?([^?]*)\??(.*)/) ?? [];
  return {name: name || 'cluster', params: Object.fromEntries(new URLSearchParams(rest))};
}

/** @param {string} name @param {Values} [params] */
export const href = (name, params = {}) => `#/${name}${query(params) && '?'}${query(params)}`;

/** This page with other parameters, from its first row. @param {Values} changes */
export const changed = changes => href(route().name, {...route().params, page: '', ...changes});

/** Asks for the page to be fetched and drawn again. */
export const refresh = () => dispatchEvent(new Event('refresh'));
/** Asks for the page to be drawn again. */
export const redraw = () => dispatchEvent(new Event('redraw'));

export class Refusal extends Error {
  /** @param {number} status @param {{message: string, hints?: string[]}} fault */
  constructor(status, {message, hints}) {
    super([message, ...(hints ?? [])].join(': '));
    this.status = status;
  }
}

/** @param {unknown} error */
export const words = error => (error instanceof Error ? error.message : String(error));

/** Whether a call failed because the controller or the server is away. @param {unknown} error */
export const isOutage = error => error instanceof TypeError || (error instanceof Refusal && error.status >= 502);

let askAgain = 0;

/** @param {string} name @param {Values} params @param {RequestInit} [options] */
export async function request(name, params, options) {
  const response = await fetch(`data/${name}?${query(params)}`, options);
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({message: response.statusText})));
  // A busy server gives an old answer, and says when it can give a new one. Pages must not all come back at that moment.
  const wait = Number(response.headers.get('Ask-Again'));
  if (wait && !askAgain) {
    askAgain = setTimeout(
      () => {
        askAgain = 0;
        dispatchEvent(new Event('outdated'));
      },
      wait * (1 + Math.random() / 4),
    );
  }
  return response;
}

/** @template T @param {string} name @param {Values} [params] @returns {Promise<T>} */
export const get = async (name, params = {}) => (await request(name, params)).json();

/**
 * An Aside is data that is slow to work out, so that its page is drawn without it, and again when it comes.
 * @template T
 */
export class Aside {
  /** @type {T | undefined} */
  value;
  error = '';
  #key = '';
  #due = 0;
  #asking = false;
  #timer = 0;

  /** @param {string} name @param {number} rest the least milliseconds between two calls */
  constructor(name, rest) {
    this.name = name;
    this.rest = rest;
  }

  /** Fetches the data, at once if the parameters are new, and otherwise once it has rested. @param {Values} params */
  want(params = {}) {
    const key = query(params);
    clearTimeout(this.#timer);
    if (key !== this.#key) Object.assign(this, {value: undefined, error: ''});
    else if (this.#asking || performance.now() < this.#due) {
      this.#timer = setTimeout(() => this.want(params), Math.max(100, this.#due - performance.now()));
      return;
    }
    this.#key = key;
    this.#fetch(key, params);
  }

  /** @param {string} key @param {Values} params */
  async #fetch(key, params) {
    this.#asking = true;
    const result = await get(this.name, params).then(
      value => ({value, error: ''}),
      error => ({value: isOutage(error) ? this.value : undefined, error: words(error)}),
    );
    if (key !== this.#key) return;
    Object.assign(this, result);
    this.#asking = false;
    this.#due = performance.now() + this.rest;
    redraw();
  }
}
