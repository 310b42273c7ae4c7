// node make_declarations.mjs PACKAGE: writes the built package's warploom.d.ts, with the ops that the library lists.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const KINDS = {
  array: "NDArray", operand: "Operand", arrays: "readonly NDArray[]", bool: "boolean", int: "Int", float: "number",
  number: "Scalar", ints: "Ints", str: "string", dtype: "string", device: "string",
};
const RESERVED = new Set(["default", "function", "in", "new", "var", "case", "class", "this", "with"]);

const folder = pathToFileURL(`${process.argv[2]}/`);
const { init } = await import(new URL("warploom.js", folder));
const { describeOps } = await import(new URL("ops.js", folder));
await init({ wasm: readFileSync(new URL("runtime.wasm", folder)) });
const table = describeOps();

const typeOf = (p) => KINDS[p.kind] + (p.takes_word ? " | string" : "") + (p.takes_none ? " | null" : "");
const member = (p) => `${p.name}${p.required ? "" : "?"}: ${typeOf(p)}`;
const argument = (p) => `${p.name}${RESERVED.has(p.name) ? "_" : ""}: ${typeOf(p)}`;

function resultOf(op) {
  if (op.gives_list) return "NDArray[]";
  return op.results.length === 0 ? "NDArray" : `{ ${op.results.map((name) => `${name}: NDArray`).join("; ")} }`;
}

/** An overload for each number of arguments that go by position, from the first that is not an array on. */
function overloads(op, wrap) {
  const name = op.name.split(".").at(-1);
  const positional = op.parameters.filter((p) => !p.keyword_only);
  const leadingArrays = positional.findIndex((p) => !p.required || !["array", "operand", "arrays"].includes(p.kind));
  // A switch such as return_lse adds a result that the signature does not name.
  const more = op.results.length === 0 && op.parameters.find((p) => p.kind === "bool" && p.name.startsWith("return_"));
  const lines = [];
  for (let count = leadingArrays < 0 ? positional.length : leadingArrays; count <= positional.length; ++count) {
    const rest = op.parameters.slice(count);
    const add = (members, isRequired, result) => {
      const options = members.length > 0 ? [`options${isRequired ? "" : "?"}: { ${members.join("; ")} }`] : [];
      lines.push(`/** ${op.summary.replaceAll("*/", "* /").replaceAll("\n", " ")} */`);
      lines.push(`${name}(${[...positional.slice(0, count).map(argument), ...options].join(", ")}): ${wrap(result)};`);
    };
    if (rest.includes(more)) add(rest.map((p) => (p === more ? `${p.name}: true` : member(p))), true, "NDArray[]");
    add(rest.map(member), rest.some((p) => p.required), resultOf(op));
  }
  return lines;
}

function interfaceOf(name, wrap) {
  const modules = Map.groupBy(table.filter((op) => op.is_function), (op) => op.name.match(/^(.*)\./)?.[1]);
  const lines = [...modules].flatMap(([module, ops]) => {
    const members = ops.flatMap((op) => overloads(op, wrap));
    return module ? [`${module}: {`, ...members.map((line) => `  ${line}`), "};"] : members;
  });
  return `export interface ${name} {\n${lines.map((line) => `  ${line}\n`).join("")}}\n`;
}

const written = readFileSync(new URL("module/warploom.d.ts", import.meta.url), "utf8").replace(/^\/\/ make_decl.*\n/m, "");
const optimizers = Object.keys((await init()).optim).map((name) => `"${name}"`);
const generated = [
  `export type OptimizerName = ${optimizers.join(" | ")};\n`,
  interfaceOf("Ops", (result) => result),
  interfaceOf("AsyncOps", (result) => `Promise<${result}>`),
];
writeFileSync(new URL("warploom.d.ts", folder), written + generated.join("\n"));
