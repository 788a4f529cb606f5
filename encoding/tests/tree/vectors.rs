//! The public test vectors of Bao and BLAKE3, from `../shared/vectors` beside the checkout.

use crate::cases::*;
use baostream_encoding::{Decoder, Encoding, GroupSize, Hash, Mode, Params, Ranges, SimdLevel};
use serde_json::Value;
use std::io::{Cursor, Seek, SeekFrom};

fn vectors(name: &str) -> Value {
    let path = format!("{}/../../shared/vectors/{name}", env!("CARGO_MANIFEST_DIR"));
    let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    serde_json::from_slice(&bytes).unwrap()
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn numbers(value: &Value) -> impl Iterator<Item = usize> {
    value.as_array().unwrap().iter().map(number)
}

fn hash(value: &Value) -> Hash {
    value.as_str().unwrap().parse().unwrap()
}

/// Runs `test` on each case of a section with its input, at each SIMD level.
fn each_bao_case(section: &str, test: impl Fn(Params, &[u8], &Value)) {
    let vectors = vectors("bao.json");
    let cases = vectors[section].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let counting = (1u32..).flat_map(u32::to_le_bytes);
        let input: Vec<u8> = counting.take(number(&case["input_len"])).collect();
        for simd in SimdLevel::available() {
            test(Params::bao().with_simd(simd), &input, case);
        }
    }
}

#[test]
#[ignore = "needs the public vectors"]
fn bao_hashes() {
    each_bao_case("hash", |params, input, case| {
        assert_eq!(params.hash_file(input).unwrap().hash(), hash(&case["bao_hash"]));
    });
}

#[test]
#[ignore = "needs the public vectors"]
fn bao_encodings_and_their_corruptions() {
    each_bao_case("encode", |params, input, case| {
        let (encoded, root) = params.encode(input);
        assert_eq!(root.hash(), hash(&case["bao_hash"]));
        assert_eq!(encoded.len(), number(&case["output_len"]));
        assert_eq!(blake3::hash(&encoded), hash(&case["encoded_blake3"]));
        assert_eq!(params.decode(root.hash(), &encoded).unwrap(), input);
        assert!(params.decode(blake3::hash(b"other"), &encoded).is_err());
        for at in numbers(&case["corruptions"]) {
            assert!(params.decode(root.hash(), &flipped(&encoded, at, 0)).is_err(), "{at}");
        }
    });
}

#[test]
#[ignore = "needs the public vectors"]
fn bao_outboards_and_their_corruptions() {
    each_bao_case("outboard", |params, input, case| {
        let (outboard, root) = params.outboard(input);
        assert_eq!(root.hash(), hash(&case["bao_hash"]));
        assert_eq!(outboard.len(), number(&case["output_len"]));
        assert_eq!(blake3::hash(&outboard), hash(&case["encoded_blake3"]));
        let decode =
            |data: &[u8], tree: &[u8]| drain(Decoder::outboard(params, root.hash(), data, tree));
        assert_eq!(decode(input, &outboard), (input.to_vec(), None));
        for at in numbers(&case["outboard_corruptions"]) {
            assert!(decode(input, &flipped(&outboard, at, 0)).1.is_some(), "{at}");
        }
        for at in numbers(&case["input_corruptions"]) {
            assert!(decode(&flipped(input, at, 0), &outboard).1.is_some(), "{at}");
        }
    });
}

#[test]
#[ignore = "needs the public vectors"]
fn bao_seeks() {
    each_bao_case("seek", |params, input, case| {
        let (encoded, root) = params.encode(input);
        let outboard = Cursor::new(params.outboard(input).0);
        let mut combined = Decoder::combined(params, root.hash(), Cursor::new(encoded));
        let mut apart = Decoder::outboard(params, root.hash(), Cursor::new(input), outboard);
        for at in numbers(&case["seek_offsets"]) {
            let expected = (input[at.min(input.len())..].to_vec(), None);
            assert_eq!(combined.seek(SeekFrom::Start(at as u64)).unwrap(), at as u64);
            assert_eq!(drain(&mut combined), expected);
            apart.seek(SeekFrom::End(at as i64 - input.len() as i64)).unwrap();
            assert_eq!(drain(&mut apart), expected);
        }
    });
}

#[test]
#[ignore = "needs the public vectors"]
fn bao_slices_and_their_corruptions() {
    each_bao_case("slice", |params, input, case| {
        let (encoded, outboard) =
            (params.encode(input).0, params.with_group(GroupSize::DEFAULT).outboard(input).0);
        for wanted in case["slices"].as_array().unwrap() {
            let ranges =
                Ranges::span(number(&wanted["start"]) as u64, number(&wanted["len"]) as u64);
            let cut =
                slice(&Encoding::combined(params, &encoded).unwrap(), &ranges, GroupSize::BAO);
            assert_eq!(cut.len(), number(&wanted["output_len"]));
            assert_eq!(blake3::hash(&cut), hash(&wanted["output_blake3"]));
            let apart = Encoding::outboard(params, input, &outboard).unwrap();
            assert_eq!(slice(&apart, &ranges, GroupSize::BAO), cut);

            let decode =
                |cut: &[u8]| drain(Decoder::slice(params, hash(&case["bao_hash"]), &ranges, cut));
            assert_eq!(decode(&cut), (selected(input, &ranges), None));
            for at in numbers(&wanted["corruptions"]) {
                assert!(decode(&flipped(&cut, at, 0)).1.is_some(), "{ranges:?} {at}");
            }
        }
    });
}

#[test]
#[ignore = "needs the public vectors"]
fn blake3_in_three_modes_with_extended_output_at_each_simd_level() {
    let vectors = vectors("blake3.json");
    let key = vectors["key"].as_str().unwrap().as_bytes().try_into().unwrap();
    let modes = [
        ("hash", Mode::PLAIN),
        ("keyed_hash", Mode::keyed(key)),
        ("derive_key", Mode::derive_key(vectors["context_string"].as_str().unwrap())),
    ];
    let cases = vectors["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for (case, (name, mode)) in cases.iter().flat_map(|case| modes.map(|mode| (case, mode))) {
        let input: Vec<u8> = (0..251).cycle().take(number(&case["input_len"])).collect();
        let expected = case[name].as_str().unwrap();
        for (simd, group) in SimdLevel::available()
            .into_iter()
            .flat_map(|simd| [(simd, GroupSize::BAO), (simd, GroupSize::DEFAULT)])
        {
            let params = Params::new(group).with_mode(mode).with_simd(simd);
            let (encoded, root) = params.encode(&input);
            for start in [0, 67] {
                let (mut xof, mut output) = (root.xof(), vec![0; expected.len() / 2 - start]);
                xof.set_position(start as u64);
                xof.fill(&mut output);
                let hex: String = output.iter().map(|byte| format!("{byte:02x}")).collect();
                assert_eq!(hex, expected[start * 2..], "{name} {simd:?} {}", input.len());
            }
            assert_eq!(params.decode(expected[..64].parse().unwrap(), &encoded).unwrap(), input);
        }
    }
}
