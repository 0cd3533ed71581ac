// Reads what packing.py wrote.

const ARRAYS = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

/**
 * @param {Uint8Array} packed
 * @returns {any}
 */
export function unpack(packed) {
  // A typed array must start at a multiple of its item size, and a message's buffer need not.
  const bytes = packed.byteOffset % 8 ? packed.slice() : packed;
  const buffer = /** @type {ArrayBuffer} */ (bytes.buffer);
  const body = 4 + new DataView(buffer, bytes.byteOffset).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(4, body)), (_, value) => {
    /** @type {[keyof typeof ARRAYS, number, number] | undefined} */
    const place = value?.["\0array"];
    return place ? new ARRAYS[place[0]](buffer, bytes.byteOffset + body + place[1], place[2]) : value;
  });
}

/** @param {Uint8Array} bytes */
export async function gunzip(bytes) {
  const stream = new Blob([/** @type {BlobPart} */ (bytes)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * @param {string} text
 * @returns {Uint8Array}
 */
export function fromBase64(text) {
  const native = /** @type {any} */ (Uint8Array).fromBase64;
  if (native) return native(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}
