// The data that Python sends, and what the parts of the view hand each other. Every script sees these types.

// biome-ignore lint/suspicious/noExplicitAny: its shape depends on a name that is known only when the code runs.
type Open = any;

type Rgb = [number, number, number];

/** See catalog.py. */
interface Catalog {
  title: string;
  rows: number;
  total: number | null;
  /** In the order of their rows. Empty without splits. */
  splits: string[];
  note: string;
  methods: Record<string, string>;
  colors: string[];
  metadata: string[];
  checkpoints: string[];
  /** Those that stand for the whole run. */
  run: string[];
  pool: string;
  pools: string[];
  atlas: Atlas | null;
  /** For each entry of the registry in kinds/, the fields of an `Address` that change its result. */
  kinds: Record<string, string[]>;
  applies: Record<string, boolean>;
  palette: { ramp: Rgb[]; missing: Rgb; plain: Rgb };
  exports?: boolean;
  /** What the model's new inputs are. Null without a model. */
  input_kind: "picture" | "text" | "other" | null;
  /** In a comparison: the two checkpoints that are compared, which model each checkpoint is of, and their names. */
  pair: { checkpoints: [string, string]; sides: Record<string, number>; names: [string, string] } | null;
  /** Where the rows are tokens, or patches on a grid of so many cells down and across. */
  tokens: { grid: [number, number] | null; lens: boolean } | null;
  /** Where a live view can go between items and their tokens. It is `on` at the tokens. */
  switch?: { noun: "tokens" | "patches"; on: boolean } | null;
}

/** Where each token or patch lies. See `TokenItems` in data/token_rows.py. */
interface Places {
  owners: Uint16Array | Int32Array;
  /** Numbered line by line. */
  cells: Uint16Array | Int32Array | null;
  sentences: string[] | null;
  /** A start and an end for each row, in code points. */
  spans: Uint16Array | Int32Array | null;
}

/** See atlas.py. */
interface Atlas {
  width: number;
  height: number;
  across: number;
  per_page: number;
  pages: number;
  per_part: number;
  format: string;
  reduced: boolean;
  on_demand: boolean;
}

interface Layer {
  name: string;
  type: string;
  shape: number[];
  main: boolean;
  cached: boolean;
  /** Which model of a comparison it is in, and what stands for it in the other. */
  side: number;
  counterpart: string | null;
}

interface Camera {
  x: number;
  y: number;
  zoom: number;
  yaw: number;
  pitch: number;
}

/** See state.py. */
interface State {
  layer: string;
  method: string;
  color: string;
  checkpoint: string | null;
  settings: { pool: string | null; n_components: number } & Record<string, Open>;
  compare: [string, string] | null;
  compare_checkpoint: string | null;
  filter: string;
  selection: ArrayLike<number> & Iterable<number>;
  subset: { name: string; rows: number[] | string } | null;
  focus: number | null;
  panel: string;
  whole_run: boolean;
  camera: Partial<Camera>;
  asks?: Asks;
  export?: number;
  switching?: number;
  new_input?: NewInput | null;
}

/** See asks.py. */
interface Asks {
  addresses: Address[];
  /** By the names that the addresses' options give them. */
  rows: Record<string, number[] | string>;
}

/** See new_input.py. It has the strokes of a drawing, a text, or a picture's file in base64. */
interface NewInput {
  number: number;
  strokes?: [number, number][][];
  text?: string;
  file?: string;
  name?: string;
  inverted?: boolean;
}

/** See request.py. */
interface Address {
  kind: string;
  checkpoint?: string | null;
  layer?: string;
  pool?: string | null;
  method?: string;
  options?: Record<string, Open>;
  subset?: string | null;
  metric?: string;
  number?: number | null;
}

interface Entry {
  address: Address;
  result?: Open;
  failure?: string;
}

interface Status {
  task: string;
  stage: string;
  done: number;
  idle: boolean;
}

/** One press of Tag, Relabel, Exclude or Undo. See edit_sync.py. */
interface EditStep {
  id: string;
  action: "tag" | "untag" | "relabel" | "keep" | "restore" | "exclude" | "include" | "undo";
  rows: number[] | string;
  /** The tag, or one of `classValues`. */
  value?: string;
  /** Whether it first drops the rows' new label, review and exclusion. */
  replace?: boolean;
  /** The step that an undo takes back. Without it, that is the session's last. */
  of?: string;
}

/** The edits that Python has, by the line of their file. See kinds/edited_rows.py. */
interface StoredEdits {
  rows: Int32Array;
  actions: string[];
  values: string[];
  classes: Categories;
  /** Each class as the file holds it. */
  classValues: string[];
  /** How many of the first classes a row can be given. */
  choices: number;
  whyNotRelabel: string | null;
  outcomeColors: Uint8Array;
  mostTags: number;
}

/** What else the edits file has. See export/page_edits.py. */
interface EditsFile {
  name: string;
  header: string[];
  lines: Record<string, string>[];
  splits: Record<string, string>[];
  kind: string;
  fingerprints: Uint32Array | null;
  paths: string[] | null;
  ids: string[] | null;
  version: string;
  classNames: string[];
  dataId: string;
  editsId: string;
}

/** Where edits go: to the kernel, or to the browser's storage. */
interface EditStore {
  /** The steps that are not among the `StoredEdits`, the oldest first. */
  steps(): EditStep[];
  add(step: EditStep): void;
  /** What Undo would take back. Only a step of this view has an id. */
  last(): { id?: string; text: string } | null;
  /** What to say on where the edits are, and on any that are not safe. */
  report(scene: Scene): { line: (Node | string | false)[]; warnings: HTMLElement[] };
}

/** The edits in force, by row. A mask is null if it would mark no row. */
interface RowEdits {
  stored: StoredEdits;
  decisions: import("./edits/decisions.js").Decisions;
  /** Each row's new class, or -1. */
  labels: Int32Array | null;
  reviewed: Uint8Array | null;
  excluded: Uint8Array | null;
  tags: Map<string, Uint8Array>;
  /** How many rows have another label or exclusion now than the scores were computed with. */
  unscored: number;
}

/** What stands behind the view: a kernel, or the file itself. */
interface Host {
  live: boolean;
  catalog: Catalog;
  state: State;
  layers: Layer[];
  /** What must be known to read the rows rightly, by checkpoint, or under "" without one. */
  notes: Record<string, { text: string; warning: boolean }[]>;
  status: Status | null;
  results: import("./data/results.js").ResultStore;
  edits: EditStore;
  set(changes: Partial<State>): void;
  /** Set by the view, and called whenever anything above has changed. */
  changed(): void;
  connected(): boolean;
  plotly(): Promise<Open>;
  /** A page of an atlas that is not sent ahead. */
  thumbnailPage?(page: number): Promise<BlobPart>;
}

/** See columns.py. */
interface Categories {
  kind: "categories";
  names: string[];
  codes: Int32Array;
  colors: Uint8Array;
  originals?: string[] | null;
  members?: string[][] | null;
  background?: number | null;
  /** Marks a column that edits have added: the original label, or a flag such as a tag. */
  edit?: "label" | "flag";
}

interface Numbers {
  kind: "numbers";
  values: Float32Array | Float64Array;
  dates?: boolean;
  /** The ends of the color scale, where they do not depend on the values. */
  range?: [number, number];
  /** The names of the values 0, 1, 2 and so on, where a number alone does not say what it means. */
  levels?: string[];
}

type Column = Categories | Numbers;
type Table = Map<string, Column>;

interface GridLayout {
  /** An axis after another, from 0 to 65534. 65535 marks a row that is left out. */
  grid: Uint16Array;
  dimensions: number;
  features: number;
  /** How the layer was made into rows. Empty for one that is a vector already. */
  pooling: string;
  forming: boolean;
  note?: string;
  variance?: number | null;
}

interface Picture {
  address: Address;
  layout: GridLayout;
}

interface Scale {
  low: number;
  high: number;
  least: number;
  most: number;
}

interface PointColors {
  /** Each row's color as the canvas stores it: 0xBBGGRR. */
  colors: Uint32Array;
  /** Marks the rows whose color is rare, which are drawn last. */
  rare: Uint8Array | null;
}

interface PaneScene {
  requested: Address;
  /** The requested layout, or what stands in for it. */
  picture: Picture | null;
  /** Whether the picture is of the requested rows, perhaps by another method or still forming. */
  current: boolean;
  /** Whether the requested layout is there and finished, or will never be. */
  settled: boolean;
  failure: string | null;
  column: Column | null;
  paint: PointColors;
  /** What to write on the picture in place of the color's own names: the clusters, and their parts. */
  clusters: { levels: { names: string[]; codes: Int16Array }[] } | null;
}

/** What is known at another checkpoint than the first pane's. */
interface OtherSide {
  checkpoint: string;
  table: Table;
  correct: Categories | null;
  /** The second pane's, if it is at this checkpoint. */
  picture: Picture | null;
  neighbors: number[] | null;
}

interface Scene {
  catalog: Catalog;
  state: State;
  panes: PaneScene[];
  /** The sample table at the checkpoint of the first pane's picture. */
  table: Table;
  items: Float64Array | null;
  places: Places | null;
  /** Whether each prediction is right (0) or wrong (1). */
  correct: Categories | null;
  /** The second pane's checkpoint if that is another, or else a comparison's other model. */
  other: OtherSide | null;
  /** The table, and the column of the chosen color. */
  columns: Table;
  scale: Scale | null;
  colorPending: boolean;
  colorFailure: string | null;
  /** The scope: marks the rows that pass the filter and are in the picture of Project alone. Null if that is all. */
  passing: Uint8Array | null;
  passingCount: number;
  /** Null where the rows cannot be edited. */
  edits: RowEdits | null;
  excluded: Uint8Array | null;
  /** The rows that have no color: the excluded ones, unless the color is their exclusion. */
  grayed: Uint8Array | null;
  /** The scope less the excluded rows, which no score counts. Null if that is all. */
  counted: Uint8Array | null;
  /** Whether a term of the filter applies. */
  filtered: boolean;
  filterProblem: string;
  /** The selected rows that are in the scope. */
  selected: State["selection"];
  /** Those of the focused row's neighbors in the first pane's layer that are in the scope, or null if unknown. */
  neighbors: number[] | null;
  /** How many of its neighbors are not in the scope. */
  neighborsOutside: number;
  /** Marks the selected rows, the focused one and its neighbors, if there are any. */
  highlighted: Uint8Array | null;
  theme: Theme;
}

interface Theme {
  dark: boolean;
  page: string;
  ink: string;
  soft: string;
  font: string;
}

/** What every part of the view is built with. */
interface Context {
  host: Host;
  root: HTMLElement;
  signal: AbortSignal;
  thumbnails: import("./data/thumbnails.js").Thumbnails;
  asks: import("./data/asks.js").Asks;
  scene(): Scene;
  /** Show a row's card beside a point of the window and ring it in the panes, or with -1 stop. */
  hover(row: number, x?: number, y?: number, pane?: number): void;
}

interface Part {
  element: HTMLElement;
  update(scene: Scene): void;
}

type PartMaker = (context: Context) => Part;
