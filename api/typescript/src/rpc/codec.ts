// Converts between protobuf messages and the plain objects that src/gen/types.ts describes.

import { create, createFileRegistry, fromBinary, ScalarType } from "@bufbuild/protobuf";
import type { DescField, DescMessage, DescMethodUnary, Message } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema, timestampDate, timestampFromDate } from "@bufbuild/protobuf/wkt";
import type { Duration, Timestamp } from "@bufbuild/protobuf/wkt";
import { refuse, type RucheError } from "../errors.ts";
import { descriptors } from "../gen/descriptors.ts";
import type { Contract } from "../gen/operations.ts";
import { enumName } from "./enums.ts";

type Fields = Record<string, unknown>;
interface Oneof {
  case?: string;
  value?: unknown;
}

const DURATION = "google.protobuf.Duration";
const TIMESTAMP = "google.protobuf.Timestamp";
// The range of a protobuf Duration: 10,000 years.
const MAX_DURATION = 315_576_000_000_000;
const RANGES: Partial<Record<ScalarType, [number, number]>> = {
  [ScalarType.INT32]: [-(2 ** 31), 2 ** 31 - 1],
  [ScalarType.UINT32]: [0, 2 ** 32 - 1],
  [ScalarType.UINT64]: [0, Number.MAX_SAFE_INTEGER],
};

const files = Buffer.concat(descriptors.map((part) => Buffer.from(part, "base64")));
const registry = createFileRegistry(fromBinary(FileDescriptorSetSchema, files));
const services = [...registry].filter((type) => type.kind === "service");

export const methods = Object.fromEntries(
  services.flatMap((service) => service.methods).map((method) => [method.name, method]),
) as Record<keyof Contract, DescMethodUnary>;

export const errorSchema = registry.getMessage("ruche.v1.Error") as DescMessage;

/** Refuses an unknown field, since a misspelt guard would guard nothing, and any value that would not arrive as given. */
export function encode(schema: DescMessage, plain: unknown, path = "request"): Message {
  const message = create(schema);
  const fields: Fields = message;
  for (const [name, value] of entriesOf(plain, path)) {
    const field = Object.hasOwn(schema.field, name) ? schema.field[name] : undefined;
    if (!field) throw refuse("INVALID", `${path} has no field ${JSON.stringify(name)}; check its spelling`);
    if (value === undefined || value === null) continue;
    const encoded = encodeField(field, value, `${path}.${name}`);
    if (!field.oneof) {
      fields[name] = encoded;
      continue;
    }
    const other = (fields[field.oneof.localName] as Oneof).case;
    if (other) throw refuse("INVALID", `${path} has both ${other} and ${name}; give each a step of its own`);
    fields[field.oneof.localName] = { case: name, value: encoded };
  }
  return message;
}

/** Checks a request that is not sent at once, and copies it, since the caller may reuse the object meanwhile. */
export function copyOf<Request>(name: keyof Contract, request: Request): Request {
  return decode(methods[name].input, encode(methods[name].input, request)) as Request;
}

function entriesOf(value: unknown, path: string): [string, unknown][] {
  if (typeof value !== "object" || value === null || Symbol.iterator in value) throw invalid(path, "a plain object");
  return Object.entries(value);
}

function encodeField(field: DescField, value: unknown, path: string): unknown {
  if (field.fieldKind === "map") {
    const entries = entriesOf(value, path).filter(([, each]) => each !== undefined);
    return Object.fromEntries(
      entries.map(([key, each]) => [encodeText(key, path), encodeValue(field, each, `${path}.${key}`)]),
    );
  }
  if (field.fieldKind !== "list") return encodeValue(field, value, path);
  const list: unknown = typeof value === "string" ? [value] : value;
  if (!Array.isArray(list)) throw invalid(path, "an array");
  return Array.from(list, (each, index) => encodeValue(field, each, `${path}[${index}]`));
}

function encodeValue(field: DescField, value: unknown, path: string): unknown {
  if (field.message?.typeName === DURATION) return encodeDuration(value, path);
  if (field.message?.typeName === TIMESTAMP) {
    if (!(value instanceof Date) || Number.isNaN(value.getTime())) throw invalid(path, "a valid Date");
    return timestampFromDate(value);
  }
  if (field.message) return encode(field.message, value, path);
  if (field.enum) {
    const found = field.enum.values.find((each) => enumName(each) === value);
    if (!found) throw invalid(path, `one of ${field.enum.values.slice(1).map(enumName).join(", ")}`);
    return found.number;
  }
  return encodeScalar(field.scalar, value, path);
}

function encodeScalar(type: ScalarType, value: unknown, path: string): unknown {
  if (type === ScalarType.STRING) return encodeText(value, path);
  if (type === ScalarType.BOOL && typeof value !== "boolean") throw invalid(path, "true or false");
  if (type === ScalarType.BYTES && !(value instanceof Uint8Array)) throw invalid(path, "a Uint8Array");
  const range = RANGES[type];
  if (!range) return value;
  if (typeof value !== "number" || !Number.isInteger(value) || value < range[0] || value > range[1]) {
    throw invalid(path, `a whole number from ${range[0]} to ${range[1]}`);
  }
  return type === ScalarType.UINT64 ? BigInt(value) : value;
}

function encodeText(value: unknown, path: string): string {
  if (typeof value !== "string") throw invalid(path, "a string; encode other values with JSON.stringify");
  if (value.isWellFormed()) return value;
  const advice = "cut text between characters, or repair it with toWellFormed()";
  throw refuse("INVALID", `${path} holds half of a surrogate pair, which UTF-8 cannot carry; ${advice}`);
}

export function isDuration(value: unknown): value is number {
  return typeof value === "number" && Math.abs(value) <= MAX_DURATION;
}

function encodeDuration(value: unknown, path: string): Duration {
  if (!isDuration(value)) throw invalid(path, "a finite number of milliseconds");
  const seconds = BigInt(Math.trunc(value / 1000));
  return { $typeName: DURATION, seconds, nanos: Math.min(Math.round((value % 1000) * 1e6), 999_999_999) };
}

function invalid(path: string, wanted: string): RucheError {
  return refuse("INVALID", `${path} must be ${wanted}`);
}

export function decode(schema: DescMessage, message: Message): unknown {
  if (schema.typeName === DURATION) return decodeDuration(message as Duration);
  if (schema.typeName === TIMESTAMP) return timestampDate(message as Timestamp);
  const fields: Fields = message;
  const plain: Fields = {};
  for (const field of schema.fields) {
    const oneof = field.oneof && (fields[field.oneof.localName] as Oneof);
    if (oneof && oneof.case !== field.localName) continue;
    const value = oneof ? oneof.value : fields[field.localName];
    const isUnset = field.proto.proto3Optional && !Object.hasOwn(fields, field.localName);
    if (value !== undefined && !isUnset) plain[field.localName] = decodeField(field, value);
  }
  return plain;
}

function decodeDuration({ seconds, nanos }: Duration): number {
  return Number(seconds) * 1000 + nanos / 1e6;
}

function decodeField(field: DescField, value: unknown): unknown {
  if (field.fieldKind === "list") return (value as unknown[]).map((each) => decodeValue(field, each));
  if (field.fieldKind !== "map") return decodeValue(field, value);
  return Object.fromEntries(Object.entries(value as Fields).map(([key, each]) => [key, decodeValue(field, each)]));
}

function decodeValue(field: DescField, value: unknown): unknown {
  if (field.message) return decode(field.message, value as Message);
  if (field.enum) {
    // A later release may add values.
    const known = field.enum.value[value as number];
    return known ? enumName(known) : "unspecified";
  }
  return typeof value === "bigint" ? Number(value) : value;
}
