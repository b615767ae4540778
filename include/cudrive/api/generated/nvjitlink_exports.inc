// The export behind a function of nvJitLink.h, for the drop-in header.
// Written by tools/generate_api.py.
#if CUDA_VERSION / 10 == 1200
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_0
#elif CUDA_VERSION / 10 == 1201
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_1
#elif CUDA_VERSION / 10 == 1202
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_2
#elif CUDA_VERSION / 10 == 1203
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_3
#elif CUDA_VERSION / 10 == 1204
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_4
#elif CUDA_VERSION / 10 == 1205
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_5
#elif CUDA_VERSION / 10 == 1206
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_6
#elif CUDA_VERSION / 10 == 1208
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_8
#elif CUDA_VERSION / 10 == 1209
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_12_9
#elif CUDA_VERSION / 10 == 1300
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_13_0
#elif CUDA_VERSION / 10 == 1301
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_13_1
#elif CUDA_VERSION / 10 == 1302
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_13_2
#elif CUDA_VERSION / 10 == 1303
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_13_3
#elif CUDA_VERSION / 10 == 1304
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_13_4
#elif CUDA_VERSION / 10 == 1305
#define CUDRIVE_DETAIL_NVJITLINK_EXPORT(name) __##name##_13_5
#endif
