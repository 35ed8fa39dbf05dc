version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
  except:
    # Fixed public names: services `Kernels` and `Sessions`, and dtypes typed as `FLOAT32`.
    - SERVICE_SUFFIX
    - ENUM_VALUE_PREFIX
    # Operators of one form share their messages.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
  ignore:
    # Its names are a specification's.
    - protos/inference
breaking:
  use:
    - FILE
  except:
    # Version 0.1 named none, so its Go users chose their own, and their choice still wins.
    - FILE_SAME_GO_PACKAGE
