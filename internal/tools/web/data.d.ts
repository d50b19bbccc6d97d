// The JSON that the server sends, under the names of its Go types, and the few types that all the scripts share.

type Params = Record<string, string | undefined>;

/** What an element is to be. See dom.js. */
interface Tree {
  tag: string;
  props: Props;
  children: Child[];
}
type Child = Tree | string | number | false | null | undefined | Child[];
type Prop = string | number | boolean | null | undefined | ((subject: never) => unknown);
type Props = Record<string, Prop>;

/** A page fetches its data, and describes itself. */
interface Page<Data> {
  load(params: Params): Promise<Data>;
  view(data: Data, params: Params): Child;
  /** Whether the passing of time changes it, so that it is to be fetched every few seconds. */
  ages?(data: Data): boolean;
  leave?(): void;
}

interface Column<T> {
  name: string;
  cell(row: T): Child;
  class?: string;
  /** The key by which its heading sorts. */
  sort?: string;
}

interface Zone {
  from: number;
  name: string;
  offset: number;
}

interface Row {
  ref: string;
  array?: number;
  run: number;
  rerun?: boolean;
  label: string;
  name: string;
  user: string;
  account: string;
  partition: string;
  state: string;
  reason: string;
  where: string;
  nodes: number;
  cpus: number;
  gpus: number;
  tasks: number;
  priority: number;
  submitted: number;
  start: number;
  end: number;
  limit: number;
  elapsed: number;
  exit?: string;
}

interface JobPage {
  rows: Row[];
  total: number;
  page: number;
  size: number;
  now: number;
  states: Record<string, number>;
  partitions: string[] | null;
  unplanned: number;
  beyond: number;
}

type Action = 'hold' | 'release' | 'cancel' | 'requeue' | 'retry' | 'repeat';

interface ArrayPage extends JobPage {
  id: number;
  name: string;
  user: string;
  tasks: number;
  failed: number;
  maxRunning: number;
  actions: Action[] | null;
  waiting: string;
}

interface Worded {
  headline: string;
  facts: {label: string; text: string; jobs: string[] | null}[] | null;
  dependsOn: string[] | null;
  remedies: {option: string; command: string}[] | null;
}

interface StepRow {
  id: string;
  name: string;
  state: string;
  nodes: string;
  tasks: number;
  elapsed: number;
  cpu: number;
  memory: number;
  exit: string;
}

interface Summary {
  cpuSeconds: number;
  heldCpuSeconds: number;
  peakBytes: number;
  heldBytes: number;
  advice: string[] | null;
  gpu?: {load: number; wattHours: number; peakBytes: number; heldBytes: number};
}

interface RunCurve {
  times: number[];
  cpus: number[];
  memoryMib: number[];
  gpus: number[] | null;
}

interface Detail extends Row {
  now: number;
  why: Worded;
  qos: string;
  comment: string;
  command: string;
  workDir: string;
  transit: string;
  inArray: number;
  memoryMib: number;
  runs: Row[];
  logs: string[] | null;
  steps: StepRow[] | null;
  stepCount: number;
  use: Summary | null;
  curve: RunCurve | null;
  traffic: string[] | null;
  actions: Action[] | null;
}

interface HeatMap {
  ranks: number;
  span: number;
  bytes: number[][];
  collectives: Record<string, number>;
}

interface LogLine {
  at: number;
  spans: {text: string; colour?: number; bold?: boolean}[];
}
interface LogUpdate {
  lines: LogLine[];
  fresh: boolean;
  open: LogLine;
  more: boolean;
}

interface Band {
  name: string;
  nodes: string;
  start: number;
  end: number;
  maintenance: boolean;
  for: string;
}

interface Tile {
  name: string;
  state: string;
  reason?: string;
  cpus: number;
  usedCpus?: number;
  gpus?: number;
  usedGpus?: number;
  jobs?: number;
  gpuTypes?: string;
  memory: number;
  usedMemory?: number;
  reservation?: string;
  job?: string;
  mine?: boolean;
}

interface NodePage extends Tile {
  reasonUser: string;
  reasonTime: number;
  comment: string;
  partitions: string[] | null;
  features: string;
  gres: string;
  gresUsed: string;
  sockets: number;
  cores: number;
  threads: number;
  rows: Row[];
  reservations: Band[];
}

interface Group {
  name: string;
  state: string;
  default: boolean;
  limit: number;
  nodes: number;
  cpus: number;
  gpus: number;
  running: number;
  waiting: number;
}
interface Block {
  title: string;
  columns: number;
  nodes: number[];
  followed?: boolean;
}
interface Overview {
  whole: Group;
  partitions: Group[];
  nodes: Tile[];
  sections: Block[];
  layout: string;
  layouts: string[] | null;
  reservations: Band[];
}

interface Offer {
  type?: string;
  free: number;
  total: number;
  time_limit: number;
  options: string;
}
interface PartitionOffers {
  name: string;
  cause: string;
  cpus: Offer;
  memory_mib: Offer;
  gpus: Offer[];
}

interface Load {
  from: number;
  to: number;
  cpus: number[];
  gpus: number[];
}

interface UsageEntry {
  name: string;
  user: boolean;
  cpu: number;
  gpu: number;
  parts: UsageEntry[] | null;
}
interface UsagePage {
  from: number;
  to: number;
  whole: UsageEntry;
  users: UsageEntry[] | null;
}
