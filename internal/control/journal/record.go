package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
)

// The log's file has the layout of hashicorp/raft-boltdb: entries in MessagePack under their index in one bucket, and
// Raft's term and vote in another. It has two more things, as bbolt has no checksum for its data:
//
//   - Each entry has a checksum, in its Extensions.
//   - The total, which every commit updates, is the sum of the checksums of all entries and settings. It catches a damaged
//     term or vote, and a damaged page number that leads to an intact but older copy of a page. It is stored with
//     the id of its transaction, and counts only if that is the last: release 0.1.0 commits without updating it.
const (
	entryBucket   = "logs"
	settingBucket = "conf"
	totalKey      = "Total"

	// Raft's own settings.
	termKey      = "CurrentTerm"
	voteTermKey  = "LastVoteTerm"
	candidateKey = "LastVoteCand"
)

var (
	msgpack     = &codec.MsgpackHandle{}
	errChecksum = errors.New("its checksum is wrong")
)

// bigEndian encodes an index, so that keys sort as numbers do, or a numeric setting.
func bigEndian(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// number undoes bigEndian. What is missing counts as 0.
func number(data []byte) uint64 {
	if len(data) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(data)
}

// storedTotal parses the value of totalKey.
func storedTotal(value []byte) (total, transaction uint64) {
	if len(value) != 16 {
		return 0, 0
	}
	return number(value[:8]), number(value[8:])
}

func entryChecksum(log *raft.Log) uint32 {
	head := binary.BigEndian.AppendUint64([]byte{byte(log.Type)}, log.Index)
	head = binary.BigEndian.AppendUint64(head, log.Term)
	return crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, log.Data)
}

// settingChecksum is 0 for a setting that is not there.
func settingChecksum(key, value []byte) uint32 {
	if value == nil {
		return 0
	}
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)
}

func encodeEntry(log raft.Log) (record []byte, checksum uint32, err error) {
	checksum = entryChecksum(&log)
	log.Extensions = binary.BigEndian.AppendUint32(nil, checksum)
	record = make([]byte, 0, len(log.Data)+128)
	err = codec.NewEncoderBytes(&record, msgpack).Encode(&log)
	return record, checksum, err
}

// decodeEntry fills log as far as it can, even if the record is damaged. It keeps no reference to the record.
func decodeEntry(index uint64, record []byte, log *raft.Log) (checksum uint32, err error) {
	*log = raft.Log{}
	if codec.NewDecoderBytes(record, msgpack).Decode(log) != nil {
		return 0, errChecksum
	}
	checksum = entryChecksum(log)
	stored := log.Extensions
	log.Extensions = nil
	if log.Index != index || !bytes.Equal(stored, binary.BigEndian.AppendUint32(nil, checksum)) {
		return 0, errChecksum
	}
	return checksum, nil
}
