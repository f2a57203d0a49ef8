package bench

import (
	"encoding/binary"
	"math/bits"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/dataplane/xdp"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A packetStream is a frame, and a rule that derives the frames of many flows from it.
type packetStream struct {
	frame []byte
	// flowCount is the number of flows, normally a power of two. If it is 0, the frame is sent unmodified.
	flowCount uint32
	// addressOffset and portOffset are the offsets in frame of the two 16-bit fields that differ between flows.
	addressOffset, portOffset int16
	// isSkewed gives similar shares of the packets to the first flow, the first 2 flows, the first 4, and so on.
	isSkewed bool
	// isSequential gives consecutive flows consecutive values in the varied fields, instead of scattered ones.
	isSequential bool
}

// getMultiplier returns the factor that maps a flow's index to its address and port. The factor is odd, so no two
// indexes map to the same values.
func (s packetStream) getMultiplier() uint32 {
	if s.isSequential {
		return 1
	}
	return 0x2c1b3c6d
}

// buildFrame returns the frame that a packetGenerator sends for the flow with the given index.
func (s packetStream) buildFrame(flowIndex uint32) []byte {
	frame := slices.Clone(s.frame)
	fields := (flowIndex + 1) * s.getMultiplier()
	binary.LittleEndian.PutUint16(frame[s.portOffset:], uint16(fields))
	binary.LittleEndian.PutUint16(frame[s.addressOffset:], uint16(fields>>16))
	return frame
}

// A packetGenerator is an XDP program that writes the next frame of a stream and tail-calls the measured program.
// BPF_PROG_TEST_RUN alone cannot repeat a packet, because each repetition gets the output of the previous one.
type packetGenerator struct {
	program *ebpf.Program
	frame   []byte
}

// mustSucceed returns value, and panics if err is not nil.
func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func loadProgram(b *testing.B, instructions asm.Instructions) *ebpf.Program {
	// A tail call requires the same attach type and flags in both programs.
	program := mustSucceed(ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: instructions, License: "Dual MIT/GPL",
	}))
	b.Cleanup(func() { program.Close() })
	return program
}

func createSingleEntryMap(b *testing.B, mapType ebpf.MapType) *ebpf.Map {
	created := mustSucceed(ebpf.NewMap(&ebpf.MapSpec{Type: mapType, KeySize: 4, ValueSize: 4, MaxEntries: 1}))
	b.Cleanup(func() { created.Close() })
	return created
}

// The registers of a packetGenerator, and the label to which it jumps if the frame is too short.
const (
	contextRegister = asm.R6
	frameRegister   = asm.R7
	flowRegister    = asm.R3
	abortLabel      = "abort"
)

func newPacketGenerator(b *testing.B, target *ebpf.Program, stream packetStream) packetGenerator {
	tailCallMap := createSingleEntryMap(b, ebpf.ProgramArray)
	testutil.Must(b, tailCallMap.Put(uint32(0), target))

	instructions := emitRestoreFrame(stream.frame)
	if stream.flowCount > 1 {
		instructions = append(instructions, emitVaryFlow(stream, createSingleEntryMap(b, ebpf.Array))...)
	}
	instructions = append(instructions,
		asm.Mov.Reg(asm.R1, contextRegister),
		asm.LoadMapPtr(asm.R2, tailCallMap.FD()),
		asm.Mov.Imm(asm.R3, 0),
		asm.FnTailCall.Call(),
		asm.Mov.Imm(asm.R0, int32(xdp.VerdictAborted)).WithSymbol(abortLabel),
		asm.Return())
	return packetGenerator{program: loadProgram(b, instructions), frame: stream.frame}
}

// emitRestoreFrame returns instructions that resize the packet buffer at its head, and copy frame into it.
func emitRestoreFrame(frame []byte) asm.Instructions {
	const dataOffset, dataEndOffset = 0, 4 // These are offsets in struct xdp_md.
	size := int32(len(frame))
	instructions := asm.Instructions{
		asm.Mov.Reg(contextRegister, asm.R1),
		asm.LoadMem(asm.R2, contextRegister, dataEndOffset, asm.Word),
		asm.LoadMem(frameRegister, contextRegister, dataOffset, asm.Word),
		asm.Sub.Reg(asm.R2, frameRegister),
		asm.Sub.Imm(asm.R2, size),
		asm.FnXdpAdjustHead.Call(),
		asm.LoadMem(asm.R2, contextRegister, dataEndOffset, asm.Word),
		asm.LoadMem(frameRegister, contextRegister, dataOffset, asm.Word),
		asm.Mov.Reg(asm.R1, frameRegister),
		asm.Add.Imm(asm.R1, size),
		asm.JGT.Reg(asm.R1, asm.R2, abortLabel),
	}
	for start := 0; start < len(frame); start += 8 {
		offset := min(start, len(frame)-8) // The last word may overlap the one before it.
		instructions = append(instructions,
			asm.LoadImm(asm.R1, int64(binary.LittleEndian.Uint64(frame[offset:])), asm.DWord),
			asm.StoreMem(frameRegister, int16(offset), asm.R1, asm.DWord))
	}
	return instructions
}

// emitVaryFlow returns instructions that increment packetCounter, select a flow by it, and write that flow's fields
// as [packetStream.buildFrame] does.
func emitVaryFlow(stream packetStream, packetCounter *ebpf.Map) asm.Instructions {
	instructions := asm.Instructions{
		asm.LoadMapValue(asm.R1, packetCounter.FD(), 0),
		asm.LoadMem(flowRegister, asm.R1, 0, asm.Word),
		asm.Add.Imm32(flowRegister, 1),
		asm.StoreMem(asm.R1, 0, flowRegister, asm.Word),
		asm.And.Imm32(flowRegister, int32(stream.flowCount-1)),
	}
	if stream.isSkewed {
		instructions = append(instructions,
			asm.Mov.Reg(asm.R2, flowRegister),
			asm.Mod.Imm32(asm.R2, int32(bits.Len32(stream.flowCount))),
			asm.RSh.Reg32(flowRegister, asm.R2))
	}
	return append(instructions,
		asm.Add.Imm32(flowRegister, 1), // Without this, flow 0 would have port 0.
		asm.Mul.Imm32(flowRegister, int32(stream.getMultiplier())),
		asm.StoreMem(frameRegister, stream.portOffset, flowRegister, asm.Half),
		asm.RSh.Imm32(flowRegister, 16),
		asm.StoreMem(frameRegister, stream.addressOffset, flowRegister, asm.Half))
}

// sendPackets returns the CPU time of packetCount packets, and the verdict of the last one. It does not use the wall
// clock, because BPF_PROG_TEST_RUN with a repeat count also sleeps.
func (g packetGenerator) sendPackets(packetCount int) (time.Duration, xdp.Verdict) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := readThreadCPUTime()
	options := ebpf.RunOptions{Data: g.frame, Repeat: uint32(packetCount)}
	//nolint:staticcheck // A signal restarts the run, and the deprecated Reset is the only notification of that.
	options.Reset = func() { start = readThreadCPUTime() }
	verdict := mustSucceed(g.program.Run(&options))
	return readThreadCPUTime() - start, xdp.Verdict(verdict)
}

func readThreadCPUTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // The call cannot fail for this clock.
	return time.Duration(now.Nano())
}

// minRoundCount is the minimum number of measurements of which a benchmark reports the median.
const minRoundCount = 5

func computeMedian(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// measurePacketCost reports the given program's CPU time per packet of the stream, minus that of an empty program. It
// calls beforeRound, unless that is nil, before each round of packets.
func measurePacketCost(
	b *testing.B, program *ebpf.Program, stream packetStream, expected xdp.Verdict, beforeRound func(),
) {
	const packetsPerRound = 1 << 19
	emptyProgram := loadProgram(b, asm.Instructions{asm.Mov.Imm(asm.R0, int32(expected)), asm.Return()})
	baseline := newPacketGenerator(b, emptyProgram, stream)
	measured := newPacketGenerator(b, program, stream)
	measured.sendPackets(int(max(stream.flowCount, 1))) // This creates the flows' entries and warms the caches.

	var costs []float64
	b.ResetTimer()
	for sentCount := 0; sentCount < max(b.N, minRoundCount*packetsPerRound); sentCount += packetsPerRound {
		if beforeRound != nil {
			beforeRound()
		}
		totalTime, verdict := measured.sendPackets(packetsPerRound)
		if verdict != expected {
			b.Fatalf("the verdict is %d, expected %d", verdict, expected)
		}
		baselineTime, _ := baseline.sendPackets(packetsPerRound)
		costs = append(costs, float64(totalTime-baselineTime)/packetsPerRound)
	}
	b.ReportMetric(computeMedian(costs), "ns/op")
}
