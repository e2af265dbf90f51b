// A message's body: JSON laid out, other text as it is, and binary as hex.

import { h } from "./dom.js";

const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const MOST_COLOURED_TOKENS = 20_000;
const DEEPEST_INDENT = 32;
const HEX_ROW = 16;

const hex = (value, digits) => value.toString(16).padStart(digits, "0");

export function bytesOf({ body, encoding }) {
  return encoding === "base64" ? Uint8Array.from(atob(body), (char) => char.codePointAt(0)) : new TextEncoder().encode(body);
}

export function preview(content) {
  if (content.body_bytes === 0) return h("span.muted", null, "empty");
  return h("code", null, content.encoding === "base64" ? hexBytes(bytesOf(content).subarray(0, 32)) : content.body);
}

/** The ways to show this body, by name, with the best first. */
export function formatsOf(content) {
  const isText = content.encoding === "text";
  return {
    ...(isText && isJson(content.body) && { JSON: () => layOutJson(content.body) }),
    ...(isText && { Text: () => content.body }),
    Hex: () => hexDump(bytesOf(content)),
  };
}

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** Indents JSON by changing only its white space. Parsing and printing it would round big numbers and drop repeated keys. */
function layOutJson(text) {
  const tokens = text.match(JSON_TOKEN);
  let depth = 0;
  const newLine = (step) => `\n${"  ".repeat(Math.min((depth += step), DEEPEST_INDENT))}`;
  const colour = (token, kind) => (tokens.length > MOST_COLOURED_TOKENS ? token : h("span", { class: kind }, token));
  const parts = tokens.map((token, index) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token === ":") return ": ";
    if (tokens[index + 1] === ":") return token;
    return colour(token, token.startsWith('"') ? "json-string" : "json-literal");
  });
  return tokens.length > MOST_COLOURED_TOKENS ? parts.join("") : parts;
}

function hexBytes(bytes) {
  return Array.from(bytes, (byte) => hex(byte, 2)).join(" ");
}

function hexDump(bytes) {
  const printable = (byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCodePoint(byte) : ".");
  return Array.from({ length: Math.ceil(bytes.length / HEX_ROW) }, (_, index) => {
    const row = bytes.subarray(index * HEX_ROW, (index + 1) * HEX_ROW);
    return `${hex(index * HEX_ROW, 6)}  ${hexBytes(row).padEnd(HEX_ROW * 3)} ${Array.from(row, printable).join("")}`;
  }).join("\n");
}
