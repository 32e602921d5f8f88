out0 :: Null -> DecIPTTL -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> Unstrip(14) -> ToDevice(d1);
FromDevice(d0) -> Strip(14) -> MarkIPHeader -> { input -> t :: Tee -> output; t [1] -> Unstrip(14) -> ToDevice(copies) } -> in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader -> in1 :: GetIPAddress(16);
nat :: IPRewriter(pass 0, drop, drop);
in1 -> [1] nat;
in0 -> nat; Idle -> [2] nat;
nat => out0, out1;
