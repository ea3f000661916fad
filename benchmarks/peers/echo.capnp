@0xbdf3fa2f2f8b1179;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("schema");
# Spares the server the work of keeping a cancelled call alive.
$Cxx.allowCancellation;

interface Echo {
  call @0 (payload :Data) -> (payload :Data);
}
