import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.onlab.packet.TpPort;
import org.onlab.packet.VlanId;
import org.onosproject.net.PortNumber;
import org.onosproject.net.flow.FlowRule;
import org.onosproject.net.flow.TrafficTreatment;
import org.onosproject.net.flow.criteria.*;
import org.onosproject.net.flow.instructions.Instruction;
import org.onosproject.net.flow.instructions.Instructions.OutputInstruction;
import org.onosproject.net.flow.instructions.L2ModificationInstruction;
import org.onosproject.net.flow.instructions.L2ModificationInstruction.*;
import org.onosproject.net.flow.instructions.L3ModificationInstruction;

/**
 * Prints a decoded rule for ovs-ofctl, with the meaning that ONOS's FlowModBuilderVer13 gives it.
 * It throws on whatever chainfold should never emit.
 */
final class Ofctl {
    private static final int PRESENT = 0x1000;

    private Ofctl() {}

    static String line(FlowRule rule) {
        Map<String, String> match = new LinkedHashMap<>();
        for (Criterion criterion : rule.selector().criteria()) {
            String type = criterion.type().name();
            if (!type.startsWith("INNER_VLAN_")) { // ONOS only logs these.
                String field = type.replace("_MASKED", "").replace("V4", "").toLowerCase();
                match.put(field, value(criterion));
            }
        }
        StringBuilder text = new StringBuilder();
        text.append("table=" + rule.table() + ",priority=" + rule.priority());
        match.forEach((field, value) -> text.append("," + field + "=" + value));
        return text + ",actions=" + instructions(rule.treatment());
    }

    private static String value(Criterion c) {
        return switch (c.type()) {
            case IN_PORT -> "" + ((PortCriterion) c).port().toLong();
            case METADATA -> "" + ((MetadataCriterion) c).metadata();
            case ETH_SRC, ETH_DST -> "" + ((EthCriterion) c).mac();
            case ETH_SRC_MASKED, ETH_DST_MASKED ->
                    ((EthCriterion) c).mac() + "/" + ((EthCriterion) c).mask();
            case ETH_TYPE -> hex(((EthTypeCriterion) c).ethType().toShort());
            case VLAN_VID -> vlan(((VlanIdCriterion) c).vlanId());
            case IP_DSCP -> "" + ((IPDscpCriterion) c).ipDscp();
            case IP_ECN -> "" + ((IPEcnCriterion) c).ipEcn();
            case IP_PROTO -> "" + ((IPProtocolCriterion) c).protocol();
            case IPV4_SRC, IPV4_DST -> "" + ((IPCriterion) c).ip().getIp4Prefix();
            case TCP_SRC, TCP_DST -> "" + ((TcpPortCriterion) c).tcpPort().toInt();
            case UDP_SRC, UDP_DST -> "" + ((UdpPortCriterion) c).udpPort().toInt();
            case TCP_SRC_MASKED, TCP_DST_MASKED ->
                    masked(((TcpPortCriterion) c).tcpPort(), ((TcpPortCriterion) c).mask());
            case UDP_SRC_MASKED, UDP_DST_MASKED ->
                    masked(((UdpPortCriterion) c).udpPort(), ((UdpPortCriterion) c).mask());
            case ICMPV4_TYPE -> "" + ((IcmpTypeCriterion) c).icmpType();
            case ICMPV4_CODE -> "" + ((IcmpCodeCriterion) c).icmpCode();
            default -> throw new IllegalArgumentException("unexpected criterion " + c);
        };
    }

    private static String masked(TpPort port, TpPort mask) {
        return hex(port.toInt() & mask.toInt()) + "/" + hex(mask.toInt());
    }

    private static String vlan(VlanId id) {
        if (id.equals(VlanId.ANY)) {
            return hex(PRESENT) + "/" + hex(PRESENT);
        }
        return hex(id.equals(VlanId.NONE) ? 0 : PRESENT | id.toShort());
    }

    private static String hex(int number) {
        return String.format("0x%04x", number & 0xffff);
    }

    private static String instructions(TrafficTreatment treatment) {
        if (treatment.writeMetadata() != null || treatment.metered() != null) {
            throw new IllegalArgumentException("unexpected treatment " + treatment);
        }
        List<String> steps = new ArrayList<>(actions(treatment.immediate()));
        if (treatment.clearedDeferred()) {
            steps.add("clear_actions");
        }
        List<String> deferred = actions(treatment.deferred());
        if (!deferred.isEmpty()) {
            steps.add("write_actions(" + String.join(",", deferred) + ")");
        }
        if (treatment.tableTransition() != null) {
            steps.add("goto_table:" + treatment.tableTransition().tableId());
        }
        return steps.isEmpty() ? "drop" : String.join(",", steps);
    }

    private static List<String> actions(List<Instruction> given) {
        boolean none = given.stream().anyMatch(step -> step.type() == Instruction.Type.NOACTION);
        return none ? List.of() : given.stream().map(Ofctl::action).toList();
    }

    private static String action(Instruction step) {
        if (step instanceof OutputInstruction out) {
            return out.port().equals(PortNumber.IN_PORT) ? "in_port" : "output:" + out.port().toLong();
        }
        if (step instanceof L3ModificationInstruction ip
                && ip.subtype() == L3ModificationInstruction.L3SubType.DEC_TTL) {
            return "dec_ttl";
        }
        return switch (((L2ModificationInstruction) step).subtype()) {
            case ETH_SRC -> set("eth_src", ((ModEtherInstruction) step).mac());
            case ETH_DST -> set("eth_dst", ((ModEtherInstruction) step).mac());
            case VLAN_ID -> set("vlan_vid", vlan(((ModVlanIdInstruction) step).vlanId()));
            case MPLS_LABEL -> set("mpls_label", ((ModMplsLabelInstruction) step).label().toInt());
            case VLAN_POP -> "pop_vlan";
            case VLAN_PUSH ->
                    "push_vlan:" + hex(((ModVlanHeaderInstruction) step).ethernetType().toShort());
            case MPLS_PUSH ->
                    "push_mpls:" + hex(((ModMplsHeaderInstruction) step).ethernetType().toShort());
            default -> throw new IllegalArgumentException("unexpected instruction " + step);
        };
    }

    private static String set(String field, Object value) {
        return "set_field:" + value + "->" + field;
    }
}
