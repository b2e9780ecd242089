//! The compression of an event log, told by its first bytes.
//!
//! Spark writes LZ4 and Snappy in the block framings of lz4-java and snappy-java, which no crate reads.
//! A log that stops inside a block gives `UnexpectedEof`, and any other fault `InvalidData`.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

const LZ4: &[u8; 8] = b"LZ4Block";
const SNAPPY: &[u8; 8] = b"\x82SNAPPY\0";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// lz4-java's own limit. Spark writes blocks of 32 KiB.
const LARGEST_BLOCK: usize = 32 << 20;
const BUFFER: usize = 64 << 10;

/// Reads one block from the input: its packed bytes into the first buffer, its text into the second.
type Unpack = fn(&mut dyn Read, &mut Vec<u8>, &mut Vec<u8>) -> io::Result<()>;

/// The text of a log.
pub fn decoded<'a>(mut raw: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    raw.by_ref().take(8).read_to_end(&mut head)?;
    let input = BufReader::with_capacity(BUFFER, Cursor::new(head.clone()).chain(raw));
    let unsupported = |advice: &str| Err(io::Error::new(ErrorKind::Unsupported, advice));
    match head.as_slice() {
        head if head == LZ4 => Ok(Box::new(Blocks::new(input, lz4_block))),
        head if head == SNAPPY => Ok(Box::new(Blocks::new(input, snappy_block))),
        head if head.starts_with(ZSTD) => Ok(Box::new(zstd::Decoder::with_buffer(input)?)),
        [b'P', b'K', 3, 4, ..] => unsupported("it is a zip archive; unzip it first"),
        [0x1f, 0x8b, ..] => unsupported("it is packed with gzip; gunzip it first"),
        [b'Z', b'V', 0 | 1, ..] => unsupported("it is packed with lzf; set spark.eventLog.compression.codec to zstd"),
        _ => Ok(Box::new(input)),
    }
}

struct Blocks<R> {
    input: R,
    unpack: Unpack,
    packed: Vec<u8>,
    text: Vec<u8>,
    consumed: usize,
}

impl<R> Blocks<R> {
    fn new(input: R, unpack: Unpack) -> Self {
        Self { input, unpack, packed: Vec::new(), text: Vec::new(), consumed: 0 }
    }
}

impl<R: BufRead> Read for Blocks<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.consumed == self.text.len() && !self.input.fill_buf()?.is_empty() {
            self.consumed = 0;
            self.text.clear();
            (self.unpack)(&mut self.input, &mut self.packed, &mut self.text).inspect_err(|_| self.text.clear())?;
        }
        (&self.text[self.consumed..]).read(into).inspect(|count| self.consumed += count)
    }
}

fn damaged(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

fn bytes<const N: usize>(input: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// The buffer grows only as bytes arrive, whatever length was claimed.
fn read_packed(input: &mut dyn Read, length: u32, packed: &mut Vec<u8>) -> io::Result<()> {
    if length as usize > LARGEST_BLOCK {
        return Err(damaged(format_args!("a block claims {length} bytes")));
    }
    packed.clear();
    let count = input.take(length.into()).read_to_end(packed)?;
    if count == length as usize { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

/// Neither codec turns one byte into more than 255.
fn make_room(text: &mut Vec<u8>, length: usize, packed: &[u8]) -> io::Result<()> {
    if length > LARGEST_BLOCK.min(packed.len() * 255) {
        return Err(damaged(format_args!("a block of {} bytes claims to hold {length}", packed.len())));
    }
    text.resize(length, 0);
    Ok(())
}

fn lz4_checksum(text: &[u8]) -> u32 {
    twox_hash::XxHash32::oneshot(0x9747_b28c, text) & 0x0fff_ffff
}

/// The magic, the method, then packed length, text length and checksum. An empty block ends a stream.
fn lz4_block(input: &mut dyn Read, packed: &mut Vec<u8>, text: &mut Vec<u8>) -> io::Result<()> {
    if bytes(input)? != *LZ4 {
        return Err(damaged("an LZ4 block has no header"));
    }
    let [method] = bytes(input)?;
    let mut number = || bytes(input).map(u32::from_le_bytes);
    let (packed_length, length, checksum) = (number()?, number()?, number()?);
    read_packed(input, packed_length, packed)?;
    match method >> 4 {
        1 => std::mem::swap(packed, text),
        2 => {
            make_room(text, length as usize, packed)?;
            lz4_flex::block::decompress_into(packed, text).map_err(damaged)?;
        }
        _ => return Err(damaged("an LZ4 block has an unknown method")),
    }
    let expected = if text.is_empty() { 0 } else { lz4_checksum(text) };
    let is_sound = checksum == expected && text.len() == length as usize;
    if is_sound { Ok(()) } else { Err(damaged("an LZ4 block fails its checksum")) }
}

/// A length and a Snappy block, or the 16 bytes that open a stream.
fn snappy_block(input: &mut dyn Read, packed: &mut Vec<u8>, text: &mut Vec<u8>) -> io::Result<()> {
    let length: [u8; 4] = bytes(input)?;
    if SNAPPY.starts_with(&length) {
        return bytes::<12>(input).map(drop);
    }
    read_packed(input, u32::from_be_bytes(length), packed)?;
    make_room(text, snap::raw::decompress_len(packed).map_err(damaged)?, packed)?;
    snap::raw::Decoder::new().decompress(packed, text).map(drop).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;

    fn lz4(blocks: &[String]) -> Vec<u8> {
        let mut file = Vec::new();
        for (place, text) in blocks.iter().map(String::as_bytes).enumerate() {
            let (method, packed) =
                if place % 3 == 2 { (0x15, text.to_vec()) } else { (0x25, lz4_flex::block::compress(text)) };
            file.extend(LZ4.iter().chain(&[method]));
            file.extend([packed.len() as u32, text.len() as u32, lz4_checksum(text)].map(u32::to_le_bytes).concat());
            file.extend(packed);
        }
        [&file[..], LZ4, &[0x15], &[0; 12]].concat()
    }

    fn snappy(blocks: &[String]) -> Vec<u8> {
        let mut file = [SNAPPY, &[0, 0, 0, 1, 0, 0, 0, 1]].map(|part| part.to_vec()).concat();
        for text in blocks {
            let packed = snap::raw::Encoder::new().compress_vec(text.as_bytes()).unwrap();
            file.extend((packed.len() as u32).to_be_bytes().into_iter().chain(packed));
        }
        file
    }

    type Pack = fn(&[String]) -> Vec<u8>;
    const FRAMINGS: [(Pack, Unpack); 2] = [(lz4, lz4_block), (snappy, snappy_block)];

    /// The text up to the first fault, the fault, and the bytes that the decoder's buffers took.
    fn read(file: &[u8], unpack: Unpack) -> (Vec<u8>, Option<ErrorKind>, usize) {
        let (mut blocks, mut text) = (Blocks::new(file, unpack), Vec::new());
        let error = blocks.read_to_end(&mut text).err().map(|error| error.kind());
        (text, error, blocks.packed.capacity() + blocks.text.capacity())
    }

    fn blocks() -> impl Strategy<Value = Vec<String>> {
        prop::collection::vec("[ab\n]{1,120}", 1..5)
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn streams_read_back_even_when_joined(blocks in blocks()) {
            for (pack, _) in FRAMINGS {
                let mut text = String::new();
                decoded(&pack(&blocks).repeat(2)[..]).unwrap().read_to_string(&mut text).unwrap();
                prop_assert_eq!(text, blocks.concat().repeat(2));
            }
        }

        #[test]
        fn a_cut_stream_gives_its_whole_blocks(blocks in blocks(), cut: Index) {
            for (pack, unpack) in FRAMINGS {
                let file = pack(&blocks);
                let (text, error, _) = read(&file[..cut.index(file.len())], unpack);
                prop_assert!((0..=blocks.len()).any(|whole| blocks[..whole].concat().as_bytes() == text));
                prop_assert!(matches!(error, None | Some(ErrorKind::UnexpectedEof)));
            }
        }

        #[test]
        fn damage_costs_memory_only_in_step_with_the_file(
            blocks in blocks(),
            changes in prop::collection::vec(any::<(Index, u8)>(), 1..6),
        ) {
            for (pack, unpack) in FRAMINGS {
                let mut file = pack(&blocks);
                changes.iter().for_each(|(place, byte)| *place.get_mut(&mut file) = *byte);
                prop_assert!(read(&file, unpack).2 <= file.len() * 512);
            }
        }

        #[test]
        fn damaged_lz4_never_gives_wrong_text(blocks in blocks(), place: Index, flip in 1u8..) {
            let mut file = lz4(&blocks);
            *place.get_mut(&mut file) ^= flip;
            let (text, error, _) = read(&file, lz4_block);
            prop_assert!(blocks.concat().as_bytes().starts_with(&text));
            prop_assert!(error.is_some() || text == blocks.concat().as_bytes());
        }
    }

    #[test]
    fn a_huge_claimed_length_allocates_nothing() {
        let lengths = |packed: u32, text: u32| [packed, text, 0].map(u32::to_le_bytes).concat();
        let files: [(Vec<u8>, Unpack); 4] = [
            ([&LZ4[..], &[0x25], &lengths(30 << 20, 1), b"x"].concat(), lz4_block),
            ([&LZ4[..], &[0x25], &lengths(1, 30 << 20), b"x"].concat(), lz4_block),
            (vec![0x7f, 0xff, 0xff, 0xff, 0], snappy_block),
            (vec![0, 0, 0, 4, 0xff, 0xff, 0xff, 0x0e], snappy_block),
        ];
        for (file, unpack) in files {
            let (text, error, memory) = read(&file, unpack);
            assert!(text.is_empty() && error.is_some() && memory < 1024, "{file:?}: {error:?}, {memory} bytes");
        }
    }
}
