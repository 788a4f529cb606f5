//! Ranges, `Content-Range`, group sizes and the query of a slice.

#![no_main]

use baostream_encoding::{GroupSize, Slicer, VerifiedLen};
use baostream_protocol::{ByteRange, ContentRange, SliceQuery};

libfuzzer_sys::fuzz_target!(|input: (u64, &str)| {
    let (len, text) = input;
    for range in ByteRange::parse_list(text, 16).unwrap_or_default() {
        assert_eq!(range.to_string().parse(), Ok(range));
        assert!(range.resolve(len).is_none_or(|bytes| bytes.start < bytes.end && bytes.end <= len));
        assert!(range.absolute().is_none_or(|bytes| !bytes.is_empty()));
    }
    if let Ok(header) = text.parse::<ContentRange>() {
        assert_eq!(header.to_string().parse(), Ok(header));
    }
    if let Ok(group) = text.parse::<GroupSize>() {
        assert_eq!(group.to_string().parse(), Ok(group));
    }
    if let Ok(query) = SliceQuery::parse(text, 16) {
        assert_eq!(SliceQuery::parse(&query.to_string(), 16).as_ref(), Ok(&query));
        let len = VerifiedLen::from_record(len);
        let ranges = query.ranges(len);
        let bytes: u64 = ranges.within(0..len.get()).map(|range| range.end - range.start).sum();
        assert!(!ranges.is_empty() && Slicer::new(len, &ranges, query.group()).size() >= bytes);
    }
});
