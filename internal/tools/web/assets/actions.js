// The buttons that act on a job or an array.

import {refresh, request, words} from './calls.js';
import {element, h} from './dom.js';

/** Each action's verb, and its warning if it is to be confirmed. @type {Record<Action, [string, string?]>} */
const actions = {
  hold: ['Hold'],
  release: ['Release'],
  cancel: ['Cancel', 'It leaves the queue, and its processes are stopped.'],
  requeue: ['Requeue', 'Its processes are stopped, and it starts again from the beginning.'],
  retry: ['Retry'],
  repeat: ['Run again', 'It completed, and may overwrite its own results.'],
};

/**
 * @param {Action[] | null} names @param {string} job @param {string} subject such as "job 7"
 * @param {Partial<Record<Action, string>>} labels in place of the verbs
 */
export const buttons = (names, job, subject, labels) =>
  h(
    '.buttons',
    names?.map(name =>
      h(
        'button',
        {
          key: name,
          id: name,
          type: 'button',
          class: name === 'cancel' && 'danger',
          // The second click of a double one could land on the button that has taken this one's place.
          onclick: (/** @type {MouseEvent} */ event) => event.detail < 2 && act(name, job, subject),
        },
        labels[name] ?? actions[name][0],
      ),
    ),
  );

let toastTimer = 0;

/** @param {Action} action @param {string} job @param {string} subject */
async function act(action, job, subject) {
  const [verb, warning] = actions[action];
  if (warning && !(await confirmed(`${verb}: ${subject}?`, warning, `Yes, ${verb.toLowerCase()}`))) return;
  try {
    await request('act', {job, action}, {method: 'POST'});
  } catch (error) {
    Object.assign(element('toast'), {textContent: words(error), hidden: false});
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => {
      element('toast').hidden = true;
    }, 10000);
  }
  refresh();
}

/** @param {string} question @param {string} warning @param {string} yes @returns {Promise<boolean>} */
function confirmed(question, warning, yes) {
  const dialog = /** @type {HTMLDialogElement} */ (element('confirm'));
  for (const [id, text] of Object.entries({question, warning, yes})) element(id).textContent = text;
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise(resolve => {
    dialog.onclose = () => resolve(dialog.returnValue === 'yes');
  });
}
