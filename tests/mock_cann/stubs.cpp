// Functions that need no implementation. This file includes no ACL header, so their signatures do not have to match.

// These succeed and do nothing.
#define NO_OP(name) extern "C" long name() { return 0; }
NO_OP(HcclSetConfig) NO_OP(MsprofGetHashId) NO_OP(MsprofRegisterCallback) NO_OP(MsprofReportAdditionalInfo)
NO_OP(MsprofReportApi) NO_OP(MsprofReportCompactInfo) NO_OP(MsprofSysCycleTime) NO_OP(aclAppLog)
NO_OP(aclDestroyDataBuffer) NO_OP(aclDestroyTensorDesc) NO_OP(aclFinalize) NO_OP(aclSetCompileopt)
NO_OP(aclSetTensorDescName) NO_OP(aclSetTensorFormat) NO_OP(aclSetTensorPlaceMent) NO_OP(aclSetTensorShape)
NO_OP(aclopCreateAttr) NO_OP(aclopDestroyAttr) NO_OP(aclopSetAttrBool) NO_OP(aclopSetAttrDataType)
NO_OP(aclopSetAttrFloat) NO_OP(aclopSetAttrInt) NO_OP(aclopSetAttrListBool) NO_OP(aclopSetAttrListFloat)
NO_OP(aclopSetAttrListInt) NO_OP(aclopSetAttrListListInt) NO_OP(aclopSetAttrString) NO_OP(aclrtCtxSetSysParamOpt)
NO_OP(aclrtDestroyEvent) NO_OP(aclrtDestroyStream) NO_OP(aclrtDestroyStreamForce) NO_OP(aclrtDeviceEnablePeerAccess)
NO_OP(aclrtDeviceGetUuid) NO_OP(aclrtGetLastError) NO_OP(aclrtPeekAtLastError) NO_OP(aclrtRecordEvent)
NO_OP(aclrtResetDevice) NO_OP(aclrtResetEvent) NO_OP(aclrtSetDeviceSatMode) NO_OP(aclrtSetOpExecuteTimeOut)
NO_OP(aclrtSetOpWaitTimeout) NO_OP(aclrtSetStreamFailureMode) NO_OP(aclrtSetStreamOverflowSwitch)
NO_OP(aclrtSetSysParamOpt) NO_OP(aclrtStreamWaitEvent) NO_OP(aclrtSynchronizeDevice)
NO_OP(aclrtSynchronizeDeviceWithTimeout) NO_OP(aclrtSynchronizeEvent) NO_OP(aclrtSynchronizeStream)
NO_OP(aclrtSynchronizeStreamWithTimeout) NO_OP(aclrtSetStreamAttribute) NO_OP(aclrtGetDeviceUtilizationRate)
NO_OP(aclmdlRICaptureThreadExchangeMode)

// torch_npu links these. They fail with ACL_ERROR_API_NOT_SUPPORT.
#define UNSUPPORTED(name) extern "C" long name() { return 200001; }
UNSUPPORTED(aclGetTensorDescDimV2) UNSUPPORTED(aclGetTensorDescFormat) UNSUPPORTED(aclGetTensorDescNumDims)
UNSUPPORTED(aclGetTensorDescType) UNSUPPORTED(aclmdlFinalizeDump) UNSUPPORTED(aclmdlInitDump) UNSUPPORTED(aclmdlSetDump)
UNSUPPORTED(aclrtBinaryGetFunction) UNSUPPORTED(aclrtBinaryLoadFromData) UNSUPPORTED(aclrtDeviceGetBareTgid)
UNSUPPORTED(aclrtFreePhysical) UNSUPPORTED(aclrtGetFunctionAddr) UNSUPPORTED(aclrtMallocPhysical)
UNSUPPORTED(aclrtMapMem) UNSUPPORTED(aclrtMemExportToShareableHandle) UNSUPPORTED(aclrtMemImportFromShareableHandle)
UNSUPPORTED(aclrtMemSetPidToShareableHandle) UNSUPPORTED(aclrtProcessReport) UNSUPPORTED(aclrtReleaseMemAddress)
UNSUPPORTED(aclrtReserveMemAddress) UNSUPPORTED(aclrtUnmapMem) UNSUPPORTED(rtDevBinaryRegister)
UNSUPPORTED(rtFunctionRegister) UNSUPPORTED(rtKernelLaunch)
