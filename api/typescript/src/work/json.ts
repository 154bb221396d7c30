/** What a value becomes on its way through JSON. */
export type Jsonified<Value> = unknown extends Value
  ? Value
  : Value extends undefined | void
    ? null
    : Value extends { toJSON(): infer Encoded }
      ? Encoded
      : Value extends readonly unknown[]
        ? { [Index in keyof Value]: Jsonified<Value[Index]> }
        : Value extends object
          ? { [Key in keyof Value]: Jsonified<Exclude<Value[Key], undefined>> | Extract<Value[Key], undefined> }
          : Value;

/** Like JSON.stringify, but it refuses what that would lose without a word, such as a Map, a Promise or NaN. */
export function jsonText(value: unknown): string {
  const text = JSON.stringify(value ?? null, (_, each: unknown) => {
    if (typeof each === "number" && !Number.isFinite(each)) throw new TypeError(`it holds ${each}`);
    if (typeof each !== "object" || each === null || Array.isArray(each)) return each;
    const kind = Object.prototype.toString.call(each).slice("[object ".length, -1);
    if (kind !== "Object") throw new TypeError(`it holds a value of type ${kind}`);
    return each;
  }) as string | undefined;
  if (text === undefined) throw new TypeError(`it is a ${typeof value}`);
  return text;
}
