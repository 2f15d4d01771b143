/** Asks Graphviz where a scene's boxes and arrows go. */

import type { Graph } from "@viz-js/viz";
import { runGraphviz, type GraphvizLayout } from "./layoutWorker";
import type { Arrow, Box, Scene } from "./scene";

export interface Point {
  x: number;
  y: number;
}

/** `x` and `y` are its centre. */
export type PlacedBox = Box & Point;
export type PlacedArrow = Arrow & { curve: string; head?: string; labelAt?: Point };

export interface Drawing {
  width: number;
  height: number;
  boxes: PlacedBox[];
  arrows: PlacedArrow[];
}

const POINTS_PER_INCH = 72;
const PATIENCE_MILLISECONDS = 5000;

function describe({ boxes, arrows }: Scene, hurried: boolean): Graph {
  const write = arrows.find((arrow) => arrow.kind === "write");
  const limits: Graph["graphAttributes"] = hurried
    ? { nslimit: 0.2, nslimit1: 0.2, mclimit: 0.1, splines: "line" }
    : { nslimit: 8 };
  return {
    graphAttributes: { ranksep: 0.33, nodesep: 0.42, ...limits },
    nodeAttributes: { shape: "box", fixedsize: true, label: "" },
    edgeAttributes: { arrowsize: 0.6, fontname: "Courier", fontsize: 12 },
    nodes: boxes.map(({ width, height }, index) => ({
      name: `${index}`,
      attributes: { width: width / POINTS_PER_INCH, height: height / POINTS_PER_INCH },
    })),
    edges: arrows.flatMap(({ from, to, kind, label, loose }, index) => {
      const room = label ? { label: "x".repeat(label.length + 6) } : undefined;
      const attributes = { id: `${index}`, weight: kind === "plain" ? 1 : 8, ...room };
      return loose ? [] : [{ tail: `${from}`, head: `${to}`, attributes }];
    }),
    // The cluster keeps other nodes from coming between the write and the offending node.
    subgraphs: write && [
      {
        name: "cluster",
        graphAttributes: { margin: 0 },
        subgraphs: [
          {
            graphAttributes: { rank: "same" },
            nodes: [{ name: `${write.from}` }, { name: `${write.to}` }],
          },
        ],
      },
    ],
  };
}

const pair = ({ x, y }: Point) => `${x.toFixed(1)},${y.toFixed(1)}`;

function arrowhead(base: Point, tip: Point): string {
  const [dx, dy] = [(tip.x - base.x) / 2, (tip.y - base.y) / 2];
  const corner = (side: number) => pair({ x: base.x + side * dy, y: base.y - side * dx });
  return `M${pair(tip)}L${corner(1)}L${corner(-1)}Z`;
}

function looseCurve(from: PlacedBox, to: PlacedBox): string {
  const start = { x: from.x, y: from.y + from.height / 2 };
  const end = { x: to.x, y: to.y - to.height / 2 };
  const bends = [
    { x: start.x, y: start.y + 40 },
    { x: end.x, y: end.y - 40 },
  ];
  return `M${pair(start)}C${[...bends, end].map(pair).join(" ")}`;
}

function place(scene: Scene, layout: GraphvizLayout): Drawing {
  const [, , width = 0, height = 0] = layout.bb.split(",").map(Number);
  const point = (text = "0,0"): Point => {
    const [x = 0, y = 0] = text.replace(/^e,/, "").split(",").map(Number);
    return { x, y: height - y };
  };
  const centres = new Map(layout.objects?.map(({ name, pos }) => [name, pos]));
  const routes = new Map(layout.edges?.map((edge) => [edge.id, edge]));
  const boxes = scene.boxes.map((box, index) => ({ ...box, ...point(centres.get(`${index}`)) }));
  const arrows = scene.arrows.map((arrow, index) => {
    const route = routes.get(`${index}`);
    // A route is the arrow's tip, then the control points of a Bézier spline.
    const [tip, start, ...rest] = route?.pos?.split(" ").map(point) ?? [];
    if (!tip || !start) {
      return {
        ...arrow,
        curve: looseCurve(boxes[arrow.from] as PlacedBox, boxes[arrow.to] as PlacedBox),
      };
    }
    return {
      ...arrow,
      curve: `M${pair(start)}C${rest.map(pair).join(" ")}`,
      head: arrowhead(rest.at(-1) ?? start, tip),
      labelAt: route?.lp ? point(route.lp) : undefined,
    };
  });
  return { width, height, boxes, arrows };
}

/** If a careful layout fails or takes too long, a rough one follows. */
export async function layOut(scene: Scene, signal: AbortSignal): Promise<Drawing> {
  try {
    const patient = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MILLISECONDS)]);
    return place(scene, await runGraphviz(describe(scene, false), patient));
  } catch {
    signal.throwIfAborted();
    return place(scene, await runGraphviz(describe(scene, true), signal));
  }
}
