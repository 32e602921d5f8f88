import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.onosproject.codec.CodecContext;
import org.onosproject.codec.JsonCodec;
import org.onosproject.codec.impl.CodecManager;
import org.onosproject.core.ApplicationId;
import org.onosproject.core.CoreService;
import org.onosproject.core.DefaultApplicationId;
import org.onosproject.net.flow.DefaultFlowEntry;
import org.onosproject.net.flow.FlowEntry;
import org.onosproject.net.flow.FlowRule;

/**
 * Usage: Decode BATCH FLOWS ECHO. Decodes BATCH with the codecs that serve POST /flows, then writes
 * what a switch would be sent to FLOWS, and what GET /flows would answer to ECHO.
 */
public final class Decode implements CodecContext {
    private static final ApplicationId APP = new DefaultApplicationId(1, "chainfold");

    private final ObjectMapper mapper = new ObjectMapper();
    private final CodecManager codecs = new CodecManager();

    public static void main(String[] files) throws IOException {
        Decode context = new Decode();
        context.codecs.activate();
        ArrayNode batch = (ArrayNode) context.mapper.readTree(new File(files[0])).get("flows");
        List<FlowRule> rules = context.codec(FlowRule.class).decode(batch, context);
        Files.write(Path.of(files[1]), rules.stream().map(Ofctl::line).toList());

        ObjectNode echo = context.mapper.createObjectNode();
        ArrayNode entries = echo.putArray("flows");
        for (FlowRule rule : rules) {
            entries.add(context.encode(new DefaultFlowEntry(rule), FlowEntry.class));
        }
        context.mapper.writerWithDefaultPrettyPrinter().writeValue(new File(files[2]), echo);
    }

    @Override
    public ObjectMapper mapper() {
        return mapper;
    }

    @Override
    public <T> JsonCodec<T> codec(Class<T> entity) {
        return codecs.getCodec(entity);
    }

    /** The codec needs only a CoreService, and asks it only for the application's id. */
    @Override
    public <T> T getService(Class<T> service) {
        Class<?>[] served = {CoreService.class};
        return service.cast(
                Proxy.newProxyInstance(service.getClassLoader(), served, (self, m, given) -> APP));
    }
}
