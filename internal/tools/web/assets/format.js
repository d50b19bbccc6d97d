// Numbers and times in words.

const numbers = new Intl.NumberFormat('en');

/** @param {number} n */
export const count = n => numbers.format(n);
/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
/** @param {number} part @param {number} whole */
export const share = (part, whole) => (whole > 0 ? (100 * part) / whole : 0);
/** @param {number} part @param {number} whole */
export const percent = (part, whole) => `${Math.round(share(part, whole))}%`;
/** @param {string} word */
export const title = word => word.slice(0, 1).toUpperCase() + word.slice(1).toLowerCase().replaceAll('_', ' ');

/** @type {[number, string][]} */
const timeUnits = [
  [86400, 'd'],
  [3600, 'h'],
  [60, 'm'],
  [1, 's'],
];

/** @param {number} seconds */
export function duration(seconds) {
  const i = timeUnits.findIndex(([size]) => seconds >= size);
  if (i < 0) return '0s';
  const [size, unit] = timeUnits[i];
  const rest = i < 3 && Math.floor((seconds % size) / timeUnits[i + 1][0]);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${timeUnits[i + 1][1]}` : ''}`;
}

/** @param {number} seconds */
export const limit = seconds => (seconds > 0 ? duration(seconds) : 'no limit');

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${+(n / 1024 ** power).toFixed(1)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'][power]}`;
}

/** @param {number} n */
export const mebibytes = n => bytes(n * 2 ** 20);

/** @type {Zone[]} */
const zones = JSON.parse(document.body.dataset.zones ?? '');

/** The cluster's time zone at a time. @param {number} unix */
export const zoneAt = unix => zones.findLast(zone => zone.from <= unix) ?? zones[0];

/** What the cluster's clock reads, as in "Mon, 04 Jan 2027 13:00:00 GMT". @param {number} unix */
const clock = unix => new Date(1000 * (unix + zoneAt(unix).offset)).toUTCString();

/**
 * A point in time on the cluster's clock. It has its date unless that is today, its year unless that is this one, and its
 * zone if daylight saving makes that another than now.
 * @param {number} unix @param {boolean} [withSeconds]
 */
export function moment(unix, withSeconds) {
  const now = Date.now() / 1000;
  const [, day, month, year, time] = clock(unix).split(' ');
  const today = clock(now);
  const date = today.includes(`${day} ${month} ${year}`) ? '' : `${month} ${day}${today.includes(year) ? '' : ` ${year}`} `;
  const zone = zoneAt(unix).offset === zoneAt(now).offset ? '' : ` ${zoneAt(unix).name}`;
  return `${date}${time.slice(0, withSeconds ? 8 : 5)}${zone}`;
}
