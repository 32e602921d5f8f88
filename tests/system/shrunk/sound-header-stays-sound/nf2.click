out0 :: Null -> IPGWOptions(10.0.0.130) -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> Unstrip(14) -> ToDevice(d1);
FromDevice(d0) -> Strip(14) -> MarkIPHeader ->  in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader -> in1 :: GetIPAddress(16);
nat :: IPRewriter(pattern 192.0.2.1 1024-65535 - - 1 0, drop, drop);
in1 -> [1] nat;
in0 -> nat; Idle -> [2] nat;
nat => out0, out1;
