// Numbers and times in words.

const numbers = new Intl.NumberFormat('en');
export const count = n => numbers.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const share = (part, whole) => whole > 0 ? 100 * part / whole : 0;
export const percent = (part, whole) => `${Math.round(share(part, whole))}%`;
export const title = word => word[0].toUpperCase() + word.slice(1).toLowerCase().replaceAll('_', ' ');

export function duration(seconds) {
  const units = [[86400, 'd'], [3600, 'h'], [60, 'm'], [1, 's']];
  const i = units.findIndex(([size]) => seconds >= size);
  if (i < 0) return '0s';
  const [size, unit] = units[i], rest = i < 3 && Math.floor(seconds % size / units[i + 1][0]);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${units[i + 1][1]}` : ''}`;
}

export const limit = seconds => seconds > 0 ? duration(seconds) : 'no limit';

export function bytes(n) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${+(n / 1024 ** power).toFixed(1)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'][power]}`;
}

/** A point in time, with its date unless that is today. */
export function moment(unix, withSeconds) {
  const date = new Date(1000 * unix), time = date.toTimeString().slice(0, withSeconds ? 8 : 5);
  return date.toDateString() === new Date().toDateString() ? time : `${date.toDateString().slice(4, 10)} ${time}`;
}
