//! Dividing a file scan: among tasks on the scheduler, then among cores on the executor.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion_proto::protobuf;
use prost::Message;

use crate::codec::decode_message;
use crate::{Plan, share_of};

/// Smaller pieces of a file are not worth opening it again.
const MIN_PIECE_BYTES: u64 = 1 << 20;

pub fn file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    let source = plan.downcast_ref::<DataSourceExec>()?.data_source();
    source.downcast_ref::<FileScanConfig>()
}

/// All the files of a scan, in the order of their names.
pub fn files(scan: &FileScanConfig) -> FileGroup {
    let mut files: Vec<_> = scan.file_groups.iter().flat_map(FileGroup::iter).collect();
    files.sort_by_key(|file| (file.path(), file.range()));
    files.into_iter().cloned().collect()
}

pub fn file_bytes(scan: &FileScanConfig) -> u64 {
    let files = scan.file_groups.iter().flat_map(FileGroup::iter);
    files.map(|file| file.effective_size()).sum()
}

/// The most shares that [`divide`] can usefully fill.
pub fn max_shares(scan: &FileScanConfig) -> usize {
    let files = scan.file_groups.iter().map(FileGroup::len).sum();
    if divisible(scan) {
        usize::max(files, (file_bytes(scan) / MIN_PIECE_BYTES) as usize)
    } else {
        files
    }
}

fn divisible(scan: &FileScanConfig) -> bool {
    !scan.file_compression_type.is_compressed() && scan.file_source.supports_repartitioning()
}

/// Divides `files` into exactly `count` shares, by byte ranges where the format allows it.
pub fn divide(scan: &FileScanConfig, files: FileGroup, count: usize) -> Result<Vec<FileGroup>> {
    let whole = with_file_groups(scan, vec![files]);
    let source = &whole.file_source;
    if count > 1
        && let Some(divided) =
            source.repartitioned(count, MIN_PIECE_BYTES as usize, None, &whole)?
    {
        let mut shares = divided.file_groups;
        shares.resize_with(count, FileGroup::default);
        return Ok(shares);
    }
    let files = whole.file_groups[0].files();
    let share = |index| share_of(0..files.len() as u32, index, count);
    Ok((0..count)
        .map(|index| {
            share(index)
                .map(|file| files[file as usize].clone())
                .collect()
        })
        .collect())
}

/// The scan with one partition for each of `groups`.
pub fn narrowed(scan: &FileScanConfig, groups: Vec<FileGroup>) -> Plan {
    Arc::new(DataSourceExec::new(Arc::new(with_file_groups(
        scan, groups,
    ))))
}

fn with_file_groups(scan: &FileScanConfig, file_groups: Vec<FileGroup>) -> FileScanConfig {
    let mut scan = scan.clone();
    scan.file_groups = file_groups;
    // Both describe the old groups.
    scan.output_ordering.clear();
    scan.output_partitioning = None;
    scan
}

pub fn encode_files(files: &FileGroup) -> Result<Bytes> {
    Ok(protobuf::FileGroup::try_from(files)?.encode_to_vec().into())
}

pub fn decode_files(bytes: &[u8]) -> Result<FileGroup> {
    FileGroup::try_from(&decode_message::<protobuf::FileGroup>(bytes)?)
}
